//! Shares that change size.

mod by_hand;
mod containers;
mod giving_back;
mod growing;
mod idle;
mod stress;
mod waiting;

const GIB: u64 = 1024;
