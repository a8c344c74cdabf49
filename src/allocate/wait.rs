//! Waiting for room. The queue is the ledger's waiting records, oldest first.

use super::{Allocator, Ask, Attempt, Reservation};
use crate::error::{Context, Error, Result};
use crate::ledger::{Lease, LeaseId, Life, Snapshot, State};
use crate::model::gpu::{Gpu, Inventory};
use crate::model::units::Bytes;
use crate::placement::occupancy::Reading;
use std::time::{Duration, Instant};

/// How often a waiter reads the ledger: the first in line, and at the least.
const POLL: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];
/// How often it reads NVML while the ledger stands still, for memory that others give back.
const SURVEY: Duration = Duration::from_secs(5);

impl Allocator<'_> {
    /// Takes room within `patience`, or refuses. `show` is told each new place in the queue, from 1.
    pub fn wait(
        &self,
        ask: &mut Ask,
        patience: Duration,
        show: impl FnMut(usize),
    ) -> Result<Reservation> {
        let inventory = self.inventory(ask.request)?;
        let refusal = match self.attempt(ask, inventory.clone(), Snapshot::default())? {
            Attempt::Granted(reservation) => return Ok(*reservation),
            Attempt::Refused {
                error,
                may_pass: false,
                ..
            } => return self.fall_back(ask, error),
            Attempt::Refused { error, .. } => error,
        };
        let id = LeaseId::random().context("get random bytes")?;
        let place = Lease {
            id: id.clone(),
            state: State::Waiting,
            ..ask.lease.clone()
        };
        self.ledger
            .lock_only(self.config.lock_timeout)?
            .rewrite(&place)?;
        ask.place = Some(place);
        let outcome = self.queue(ask, &id, inventory, (patience, refusal), show);
        outcome.or_else(|error| {
            self.ledger
                .end(&id)
                .and_then(|()| self.fall_back(ask, error))
        })
    }

    fn queue(
        &self,
        ask: &Ask,
        place: &LeaseId,
        inventory: Inventory,
        (patience, mut refusal): (Duration, Error),
        mut show: impl FnMut(usize),
    ) -> Result<Reservation> {
        let mut hopeful = Reading {
            inventory: unused(inventory),
            ..Reading::default()
        };
        let (start, mut surveyed) = (Instant::now(), Instant::now());
        let (mut shown, mut seen, mut tries) = (0, Vec::new(), 0);
        while start.elapsed() < patience {
            let snapshot = self.ledger.snapshot()?;
            let waiters = || {
                snapshot
                    .living()
                    .filter(|entry| entry.lease.state == State::Waiting)
            };
            let number = 1 + waiters()
                .position(|entry| entry.lease.id == *place)
                .ok_or_else(|| {
                    Error::no_room(
                        "this job's place in the queue was released: run it again to queue afresh",
                    )
                })?;
            if std::mem::replace(&mut shown, number) != number {
                show(number);
            }
            // NVML is slow, so it is read only when the leases alone would leave room. An ended job's
            // memory may take a few readings to go.
            let now = outline(&snapshot);
            if now != seen {
                seen = now;
                let books = ask.books(&hopeful, &snapshot, self.config);
                tries = if books
                    .decide(ask.request, ask.lease.uid, ask.lease.quota)
                    .is_ok()
                {
                    3
                } else {
                    0
                };
            }
            if tries > 0 || surveyed.elapsed() >= SURVEY {
                let inventory = self.inventory(ask.request);
                // A GPU that was cordoned when the wait began has not been read until now.
                if let Ok(inventory) = &inventory {
                    hopeful.inventory = unused(inventory.clone());
                }
                match inventory.and_then(|inventory| self.attempt(ask, inventory, snapshot)) {
                    Ok(Attempt::Granted(reservation)) => return Ok(*reservation),
                    // A passing fault of the host must not cost a place that took hours.
                    Ok(Attempt::Refused { error, .. }) | Err(error) => refusal = error,
                }
                (surveyed, tries) = (Instant::now(), tries.max(1) - 1);
            }
            let pause = POLL[0]
                .saturating_mul(number.try_into().unwrap_or(u32::MAX))
                .min(POLL[1]);
            std::thread::sleep(pause.min(patience.saturating_sub(start.elapsed())));
        }
        let waited = humantime::format_duration(patience);
        Err(Error {
            summary: format!("gave up after {waited}: {}", refusal.summary),
            ..refusal
        })
    }
}

/// The same cards with no memory in use.
fn unused(inventory: Inventory) -> Inventory {
    let idle = |gpu| Gpu {
        used: Bytes::ZERO,
        processes: Some(Vec::new()),
        ..gpu
    };
    Inventory {
        gpus: inventory.gpus.into_iter().map(idle).collect(),
        ..inventory
    }
}

fn outline(snapshot: &Snapshot) -> Vec<(LeaseId, Life)> {
    snapshot
        .living()
        .map(|entry| (entry.lease.id.clone(), entry.life))
        .collect()
}
