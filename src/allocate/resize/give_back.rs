//! Asks shares that have grown to give back what they no longer use. Only a lease's own sizer can shrink it.

use crate::error::Result;
use crate::host::logging::OrLog;
use crate::host::socket;
use crate::ledger::Ledger;
use crate::model::state::HostState;
use crate::placement::resize::offers;
use crate::workload::SIZER;
use std::time::{Duration, Instant};

pub(super) const QUESTION: &str = "give-back";
/// A sizer that is frozen must not hold a start up for long.
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns the host afterwards. Nobody is asked unless that could make the host `is_enough`.
pub fn until(
    mut state: HostState,
    ledger: &Ledger,
    is_enough: impl Fn(&HostState) -> bool,
) -> Result<HostState> {
    let start = Instant::now();
    let mut asked = Vec::new();
    // A lease may use more than the driver shows, and others are then asked in its place.
    while start.elapsed() < 2 * PATIENCE {
        let mut spare = offers::of_spare(&state);
        spare.retain(|offer| !asked.contains(&offer.lease));
        let Some(offer) = offers::needed(&state, spare, &is_enough).pop() else {
            break;
        };
        let sizer = socket::connect(&ledger.folder(&offer.lease), SIZER);
        let answer = sizer.and_then(|sizer| socket::ask(sizer, QUESTION, PATIENCE));
        answer.or_log(format_args!("ask lease {} to give room back", offer.lease));
        asked.push(offer.lease);
        state.snapshot = ledger.snapshot_after(state.snapshot)?;
    }
    Ok(state)
}

pub fn for_waiters(state: HostState, ledger: &Ledger) -> Result<HostState> {
    if offers::of_spare(&state).is_empty() {
        return Ok(state);
    }
    let before = state.clone();
    until(state, ledger, |after| {
        offers::lets_another_start(&before, after)
    })
}
