//! Divides the memory in use on one GPU among its leases, and everyone else.

use super::{Card, Claim, Claimant};
use crate::model::closure::Maintenance;
use crate::model::gpu::{Gpu, GpuProcess};
use crate::model::lease::{LeaseId, LimitKind, State};
use crate::model::snapshot::Liveness;
use crate::model::state::{HostState, Owner};
use crate::model::units::Bytes;
use std::cmp::Reverse;
use std::time::Duration;

/// A lease's claim while its use is being added up.
struct Account<'a> {
    id: &'a LeaseId,
    claim: Claim,
    /// Whether some of the lease's memory cannot be told apart from other people's.
    is_blind: bool,
    /// Whether a process of the lease has a CUDA context here, and so may have managed memory.
    computes: bool,
}

/// The GPU with a claim for each lease on it, except `left_out`.
pub fn card(gpu: &Gpu, state: &HostState, left_out: Option<&LeaseId>) -> Card {
    let mut card = Card {
        gpu: gpu.clone(),
        cordon: gpu
            .own_and_parents_uuid()
            .find_map(|uuid| state.cordons.reason(uuid).cloned()),
        maintenance: maintenance(gpu, state),
        reserved: state.reservation_of(gpu).cloned(),
        next_reserved: state.next_reservation_of(gpu).cloned(),
        ..Card::default()
    };
    let mut accounts = open_accounts(gpu, state, left_out);
    let mut hidden = Bytes::ZERO;
    for process in gpu.processes.iter().flatten() {
        let owner = owner_of(process, state);
        if let Some(account) = account_of(owner, &mut accounts) {
            account.charge(process);
            continue;
        }
        card.outside_context |= process.computes;
        match owner {
            // A lease's process is an outsider on a GPU that the lease does not have.
            Owner::Outsider | Owner::Lease(_) => card.outsiders.push(*process),
            Owner::Hidden => hidden += process.used.unwrap_or_default(),
            Owner::Gone => {}
        }
    }
    card.outsiders.sort_by_key(|process| Reverse(process.used));

    let of_outsiders: Bytes = card
        .outsiders
        .iter()
        .filter_map(|process| process.used)
        .sum();
    let of_leases: Bytes = accounts.iter().map(|account| account.claim.used).sum();
    let mut unowned = gpu.used - of_outsiders - of_leases;
    // Memory with no visible owner is first set against the leases whose processes cannot be seen.
    for account in accounts.iter_mut().filter(|account| account.is_blind) {
        let part = unowned.min(account.claim.share - account.claim.used);
        account.claim.used += part;
        unowned -= part;
        hidden -= part;
    }
    if !card.outside_context && !has_just_lost_a_lease(gpu, state) {
        unowned -= managed_within_shares(&accounts, unowned - hidden);
    }
    card.claims = accounts.into_iter().map(|account| account.claim).collect();
    card.outside = of_outsiders + unowned;
    if !has_living_process_of_unknown_size(gpu, state) {
        card.lingering = unowned - hidden;
    }
    card
}

fn maintenance(gpu: &Gpu, state: &HostState) -> Option<Maintenance> {
    let mut maintenance = state
        .cordons
        .maintenance(gpu.own_and_parents_uuid())?
        .clone();
    // With no monitor, nothing would end work in time.
    if !state.has_monitor {
        maintenance.left = Duration::ZERO;
    }
    Some(maintenance)
}

/// The driver lists managed memory under no process. If only leases compute on the GPU, it is theirs,
/// and their shares already count it. It is in no claim's `used`, because whose it is would be a guess.
fn managed_within_shares(accounts: &[Account], unowned: Bytes) -> Bytes {
    let computing = accounts.iter().filter(|account| account.computes);
    let unfilled = computing.map(|account| account.claim.share - account.claim.used);
    unowned.min(unfilled.sum())
}

/// The memory that no process has may then be that lease's, on its way back.
fn has_just_lost_a_lease(gpu: &Gpu, state: &HostState) -> bool {
    let resting = state.snapshot.resting.iter().map(|resting| &resting.entry);
    let mut ended = resting.chain(&state.snapshot.ended);
    ended.any(|entry| entry.lease.share_of_memory(gpu).is_some())
}

/// Such a process may own all the memory that seems to have no owner.
fn has_living_process_of_unknown_size(gpu: &Gpu, state: &HostState) -> bool {
    let mut processes = gpu.processes.iter().flatten();
    processes.any(|process| process.used.is_none() && !has_gone(process, state))
}

pub fn has_gone(process: &GpuProcess, state: &HostState) -> bool {
    *owner_of(process, state) == Owner::Gone
}

fn owner_of<'a>(process: &GpuProcess, state: &'a HostState) -> &'a Owner {
    match state.owners.get(&process.pid) {
        // The lease has ended since its processes were looked up.
        Some(Owner::Lease(id)) if !state.snapshot.is_living(id) => &Owner::Gone,
        Some(owner) => owner,
        None => &Owner::Gone,
    }
}

fn open_accounts<'a>(
    gpu: &Gpu,
    state: &'a HostState,
    left_out: Option<&LeaseId>,
) -> Vec<Account<'a>> {
    let mut accounts = Vec::new();
    for entry in &state.snapshot.living {
        let lease = &entry.lease;
        let Some(part) = lease.share_of_memory(gpu) else {
            continue;
        };
        if Some(&lease.id) == left_out {
            continue;
        }
        let whole = lease.limit == LimitKind::Whole;
        let is_unseen = entry.liveness == Liveness::Unseen || gpu.processes.is_none();
        accounts.push(Account {
            id: &lease.id,
            claim: Claim {
                claimant: Claimant::of(lease),
                share: if whole { gpu.capacity } else { part.share },
                used: Bytes::ZERO,
                whole,
            },
            is_blind: lease.state == State::Bound && is_unseen,
            computes: false,
        });
    }
    accounts
}

fn account_of<'a, 'b>(
    owner: &Owner,
    accounts: &'a mut [Account<'b>],
) -> Option<&'a mut Account<'b>> {
    let Owner::Lease(id) = owner else {
        return None;
    };
    accounts.iter_mut().find(|account| account.id == id)
}

impl Account<'_> {
    fn charge(&mut self, process: &GpuProcess) {
        self.computes |= process.computes;
        match process.used {
            Some(used) => self.claim.used += used,
            None => self.is_blind = true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{bound, host};

    const LEASE_HERE: u64 = 1;
    const LEASE_ELSEWHERE: u64 = 2;
    const ENDED_LEASE: u64 = 3;

    /// In MiB.
    #[derive(Debug, PartialEq)]
    struct Division {
        lease: u64,
        outside: u64,
        lingering: u64,
    }

    /// One process uses 3000 MiB of a GPU on which a lease has 2000 MiB.
    fn divide(owner: Owner, liveness: Liveness) -> Division {
        divide_as_reported(owner, liveness, Some(Bytes::mib(3000)))
    }

    /// `reported` is the figure that NVML gives for the process.
    fn divide_as_reported(owner: Owner, liveness: Liveness, reported: Option<Bytes>) -> Division {
        let mut state = host(&[8000, 8000]);
        state.snapshot.living = vec![bound(LEASE_HERE, 0, 2000), bound(LEASE_ELSEWHERE, 1, 2000)];
        state.snapshot.living[0].liveness = liveness;
        state.owners.insert(7, owner);
        let gpu = Gpu {
            used: Bytes::mib(3000),
            processes: Some(vec![GpuProcess {
                pid: 7,
                used: reported,
                computes: true,
            }]),
            ..state.inventory.gpus[0].clone()
        };
        Division::of(&card(&gpu, &state, None))
    }

    impl Division {
        fn of(card: &Card) -> Self {
            Self {
                lease: card.claims[0].used.whole_mib(),
                outside: card.outside.whole_mib(),
                lingering: card.lingering.whole_mib(),
            }
        }
    }

    fn division(lease: u64, outside: u64, lingering: u64) -> Division {
        Division {
            lease,
            outside,
            lingering,
        }
    }

    #[test]
    fn memory_goes_to_its_owner_and_lingers_only_once_that_has_gone() {
        for (owner, expected) in [
            (
                Owner::Lease(LeaseId::from_number(LEASE_HERE)),
                division(3000, 0, 0),
            ),
            (Owner::Outsider, division(0, 3000, 0)),
            (Owner::Hidden, division(0, 3000, 0)),
            (
                Owner::Lease(LeaseId::from_number(ENDED_LEASE)),
                division(0, 3000, 3000),
            ),
            (Owner::Gone, division(0, 3000, 3000)),
        ] {
            assert_eq!(
                divide(owner.clone(), Liveness::Running),
                expected,
                "{owner:?}"
            );
        }
    }

    #[test]
    fn a_live_jobs_use_of_a_gpu_outside_its_lease_is_not_about_to_be_freed() {
        let owner = Owner::Lease(LeaseId::from_number(LEASE_ELSEWHERE));
        assert_eq!(divide(owner, Liveness::Running), division(0, 3000, 0));
    }

    #[test]
    fn nothing_lingers_beside_a_living_process_whose_use_is_unknown() {
        for (owner, expected) in [
            (
                Owner::Lease(LeaseId::from_number(LEASE_HERE)),
                division(2000, 1000, 0),
            ),
            (
                Owner::Lease(LeaseId::from_number(LEASE_ELSEWHERE)),
                division(0, 3000, 0),
            ),
            (Owner::Outsider, division(0, 3000, 0)),
            (Owner::Gone, division(0, 3000, 3000)),
        ] {
            let found = divide_as_reported(owner.clone(), Liveness::Running, None);
            assert_eq!(found, expected, "{owner:?}");
        }
    }

    /// A lease of 2000 MiB has a process that NVML lists with 500, and the process `other` has 100.
    fn divide_unlisted(unlisted: u64, other: Owner) -> Division {
        let mut state = host(&[8000]);
        state.snapshot.living = vec![bound(LEASE_HERE, 0, 2000)];
        state.owners = [
            (7, Owner::Lease(LeaseId::from_number(LEASE_HERE))),
            (8, other),
        ]
        .into();
        let processes = [(7, 500), (8, 100)].map(|(pid, mib)| GpuProcess {
            pid,
            used: Some(Bytes::mib(mib)),
            computes: true,
        });
        let gpu = Gpu {
            used: Bytes::mib(600 + unlisted),
            processes: Some(processes.into()),
            ..state.inventory.gpus[0].clone()
        };
        Division::of(&card(&gpu, &state, None))
    }

    #[test]
    fn unlisted_memory_is_within_a_share_only_if_it_can_be_nobody_elses() {
        let own = || Owner::Lease(LeaseId::from_number(LEASE_HERE));
        for (unlisted, other, expected) in [
            (1400, own(), division(600, 0, 0)),
            (3000, own(), division(600, 1600, 1600)),
            (1400, Owner::Outsider, division(500, 1500, 1400)),
            (1400, Owner::Hidden, division(500, 1500, 1400)),
            (1400, Owner::Gone, division(500, 1500, 1500)),
        ] {
            assert_eq!(
                divide_unlisted(unlisted, other.clone()),
                expected,
                "{other:?}"
            );
        }
    }

    #[test]
    fn hidden_memory_fills_the_share_of_a_lease_that_cannot_be_seen() {
        assert_eq!(
            divide(Owner::Hidden, Liveness::Unseen),
            division(2000, 1000, 0)
        );
    }
}
