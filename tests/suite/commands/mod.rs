//! The commands that people type, and the ways to install them.

mod admin;
mod demo;
mod doctor;
mod install;
mod jobs;
mod packages;
mod selftest;
