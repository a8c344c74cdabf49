//! `tfgpu hook precreate`: what it chooses, writes and refuses.

mod choices;
mod edits;
mod refusals;
