//! Asks shares that have grown to give back what they no longer use. Only a lease's own sizer can shrink it.

use crate::error::Result;
use crate::host::logging::OrLog;
use crate::host::socket;
use crate::ledger::{Ledger, Locked};
use crate::model::lease::LeaseId;
use crate::model::share::GpuShare;
use crate::model::state::HostState;
use crate::placement::resize::offers;
use crate::state::reader::Reader;
use crate::workload::SIZER;
use std::time::{Duration, Instant};

pub(super) const QUESTION: &str = "give-back";
/// A sizer that is frozen must not hold a start up for long.
const PATIENCE: Duration = Duration::from_secs(5);

/// A lease that needs all that it has is asked only once. One that has grown again since is asked again.
pub struct Asker {
    asked: Vec<(LeaseId, Vec<GpuShare>)>,
    start: Instant,
}

impl Asker {
    pub fn start() -> Self {
        Self {
            asked: Vec::new(),
            start: Instant::now(),
        }
    }

    /// A lease to ask, if some could give back so much that the host `is_enough`.
    pub fn next(
        &mut self,
        state: &HostState,
        is_enough: impl Fn(&HostState) -> bool,
    ) -> Option<LeaseId> {
        if !self.asked.is_empty() && self.start.elapsed() > 2 * PATIENCE {
            return None;
        }
        let as_it_is = |id: &LeaseId| {
            let gpus = state
                .snapshot
                .entry(id)
                .map(|entry| entry.lease.gpus.clone());
            (id.clone(), gpus.unwrap_or_default())
        };
        let mut spare = offers::of_spare(state);
        spare.retain(|offer| !self.asked.contains(&as_it_is(&offer.lease)));
        let lease = offers::needed(state, spare, is_enough).pop()?.lease;
        self.asked.push(as_it_is(&lease));
        Some(lease)
    }
}

/// The lease's sizer takes the ledger's lock, so the caller must not have it.
pub fn ask(ledger: &Ledger, lease: &LeaseId) {
    let sizer = socket::connect(&ledger.folder(lease), SIZER);
    let answer = sizer.and_then(|sizer| socket::ask(sizer, QUESTION, PATIENCE));
    answer.or_log(format_args!("ask lease {lease} to give room back"));
}

/// Like `Reader::lock`, once the host `is_enough` or nobody could make it so. That is judged under the lock,
/// because others may take what is given back.
pub fn lock_when<'a>(
    reader: &'a Reader,
    mut state: HostState,
    is_enough: impl Fn(&HostState) -> bool,
) -> Result<(Locked<'a>, HostState)> {
    let mut asker = Asker::start();
    loop {
        let (lock, latest) = reader.lock(state)?;
        let Some(lease) = asker.next(&latest, &is_enough) else {
            return Ok((lock, latest));
        };
        drop(lock);
        ask(&reader.ledger, &lease);
        state = latest;
    }
}

/// Returns the host afterwards.
pub fn for_waiters(mut state: HostState, ledger: &Ledger) -> Result<HostState> {
    if offers::of_spare(&state).is_empty() {
        return Ok(state);
    }
    let before = state.clone();
    let mut asker = Asker::start();
    while let Some(lease) = asker.next(&state, |after| offers::lets_another_start(&before, after)) {
        ask(ledger, &lease);
        state.snapshot = ledger.snapshot_after(state.snapshot)?;
    }
    Ok(state)
}
