//! Images that were made for NVIDIA's container toolkit, under real engines.

mod debian;
mod libcuda;
mod processes;
