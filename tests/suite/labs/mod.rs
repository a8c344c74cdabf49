//! What a lab with several servers uses: the live screen, other hosts, the report, and Slurm.

mod hosts;
mod report;
mod slurm;
mod slurm_settings;
mod top;
mod usage;
mod year;
