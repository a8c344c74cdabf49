//! Submitted jobs, from `submit` to `rerun`.

mod chains;
mod containers;
mod crashes;
mod detached;
mod names;
mod outcomes;
mod retries;
mod runner;
mod storage;
mod sweeps;
mod telling;
mod users;
