//! Every decision about who gets which GPU. Nothing here does I/O or reads a clock.
//!
//! `Occupancy` sets the leases and the queue against the GPUs, and `decide` answers one request
//! from that. `Refusal` puts a denial into words.

mod activity;
mod attribution;
mod card;
mod choose;
mod decide;
mod judge;
pub mod line;
mod occupancy;
mod queue;
mod quota;
mod reclaim;
mod refusal;
pub mod resize;
mod resting;
mod suggestion;
mod topology;

pub use activity::readings;
pub use card::{Card, Claim, Claimant};
pub use choose::{Reason, reasons};
pub use decide::{
    Admission, Decision, Denial, GrantedGpu, HardLimit, Patience, Placement, Reach, decide,
};
pub use judge::fits;
pub use occupancy::{Occupancy, Standing};
#[cfg(feature = "cluster")]
pub use queue::Hold;
pub use queue::{Outlook, Turn, latest_starts, successor, turns, would_jump};
pub use reclaim::{Action, Review};
pub use refusal::{ANY_COMMAND, LeaseName, Names, ONLY_FIXED, Refusal};
pub use suggestion::{Suggestion, larger_share, suggest};
