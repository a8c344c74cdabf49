//! The manual is true: its commands work, its tables agree with the programs, and its links lead somewhere.

mod examples;
mod guides;
mod links;
mod picture;
mod recipes;
mod tables;
