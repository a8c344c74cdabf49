//! What one sample says about each lease. Whatever the driver does not show is unknown, never idle.

use super::{Card, Occupancy};
use crate::model::gpu::{Gpu, GpuProcess};
use crate::model::lease::{Lease, State};
use crate::model::pulse::{CpuTimes, Footprints};
use crate::model::snapshot::{Entry, Liveness};
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::model::watch::{Activity, Reading, Workers};

/// One for each lease that has its room.
pub fn readings<'a>(
    state: &'a HostState,
    workers: &Workers,
    cpu_times: &CpuTimes,
) -> Vec<(&'a Lease, Reading)> {
    let occupancy = Occupancy::before_queue(state, None);
    let mut readings = Vec::new();
    for entry in &state.snapshot.living {
        let reading = match entry.lease.state {
            State::Waiting => continue,
            State::Pending => Reading::default(),
            State::Bound => Reading {
                footprints: footprints(&entry.lease, &occupancy, workers, cpu_times),
                ..read(entry, &occupancy, workers)
            },
        };
        readings.push((&entry.lease, reading));
    }
    readings
}

fn read(entry: &Entry, occupancy: &Occupancy, workers: &Workers) -> Reading {
    let mut reading = Reading::default();
    let mut activities = Vec::new();
    for part in &entry.lease.gpus {
        let Some(card) = occupancy.card(&part.uuid) else {
            activities.push(Activity::Unknown);
            continue;
        };
        activities.push(activity_on(&card.gpu, entry, workers));
        if let Some(claim) = card.claim_of(&entry.lease.id)
            && shows_memory(card, entry)
        {
            reading.used = reading.used.max(Some(claim.used));
            reading.overrun = reading.overrun.max(claim.overrun());
        }
    }
    if reading.overrun <= occupancy.rules.idle_below {
        reading.overrun = Bytes::ZERO;
    }
    reading.activity = combined(&activities);
    reading
}

fn footprints(
    lease: &Lease,
    occupancy: &Occupancy,
    workers: &Workers,
    cpu_times: &CpuTimes,
) -> Footprints {
    let mut footprints = Footprints::new();
    let cards = lease
        .gpus
        .iter()
        .filter_map(|part| occupancy.card(&part.uuid));
    for process in cards.flat_map(|card| card.gpu.processes.iter().flatten()) {
        if works_for(lease, process, workers)
            && let Some(cpu_micros) = cpu_times.get(&process.pid)
        {
            let footprint = footprints.entry(process.pid).or_default();
            footprint.cpu_micros = *cpu_micros;
            footprint.memory += process.used.unwrap_or_default();
        }
    }
    footprints
}

fn works_for(lease: &Lease, process: &GpuProcess, workers: &Workers) -> bool {
    let leases = workers.get(&process.pid);
    leases.is_some_and(|leases| leases.contains(&lease.id))
}

/// Whether the lease may be using the GPU with no process whose CPU time would show that. For example,
/// the driver may list only the MPS server that it is a client of.
fn may_work_unwatched(gpu: &Gpu, entry: &Entry, workers: &Workers) -> bool {
    let Some(processes) = &gpu.processes else {
        return true;
    };
    let is_own = |process| works_for(&entry.lease, process, workers);
    let is_placed = |process: &GpuProcess| workers.contains_key(&process.pid);
    !processes.iter().any(is_own) && !processes.iter().all(is_placed)
}

fn shows_memory(card: &Card, entry: &Entry) -> bool {
    let Some(processes) = &card.gpu.processes else {
        return false;
    };
    entry.liveness != Liveness::Unseen && processes.iter().all(|process| process.used.is_some())
}

fn activity_on(gpu: &Gpu, entry: &Entry, workers: &Workers) -> Activity {
    let Some(work) = &gpu.work else {
        return Activity::Unknown;
    };
    let mut own = None;
    let mut is_in_doubt =
        entry.liveness == Liveness::Unseen || may_work_unwatched(gpu, entry, workers);
    for sample in work {
        match workers.get(&sample.pid) {
            Some(leases) if leases.contains(&entry.lease.id) => {
                *own.get_or_insert(0) += sample.percent;
            }
            Some(_) => {}
            None => is_in_doubt = true,
        }
    }
    // A driver that keeps no samples gives the same answer as one that has nothing to report.
    is_in_doubt |= work.is_empty() && gpu.utilization != Some(0);
    match own {
        Some(percent) => Activity::Busy(percent.min(100)),
        None if is_in_doubt => Activity::Unknown,
        None => Activity::Idle,
    }
}

/// A lease is idle only if it is idle on all of its GPUs. Its utilisation is their mean.
fn combined(activities: &[Activity]) -> Activity {
    let mut total = None;
    let mut known = 0;
    for activity in activities {
        match activity {
            Activity::Busy(percent) => *total.get_or_insert(0) += percent,
            Activity::Idle => {}
            Activity::Unknown => continue,
        }
        known += 1;
    }
    match total {
        Some(total) => Activity::Busy(total / known),
        None if activities.is_empty() || activities.contains(&Activity::Unknown) => {
            Activity::Unknown
        }
        None => Activity::Idle,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::gpu::WorkSample;
    use crate::model::lease::LeaseId;
    use crate::testing::{bound, host};

    const OWN: u32 = 1;
    const NEIGHBOURS: u32 = 2;
    const OUTSIDER: u32 = 3;
    const NOBODYS: u32 = 4;

    /// `working` are the processes that the driver reports, each at 30%.
    fn activity(working: Option<&[u32]>, utilization: Option<u32>) -> Activity {
        let sample = |pid: &u32| WorkSample {
            pid: *pid,
            percent: 30,
            time: 1,
        };
        let mut state = host(&[8000]);
        state.snapshot.living = vec![bound(1, 0, 1000), bound(2, 0, 1000)];
        state.inventory.gpus[0].processes = Some(Vec::new());
        state.inventory.gpus[0].utilization = utilization;
        state.inventory.gpus[0].work = working.map(|pids| pids.iter().map(sample).collect());
        let workers = Workers::from([
            (OWN, vec![LeaseId::from_number(1)]),
            (NEIGHBOURS, vec![LeaseId::from_number(2)]),
            (OUTSIDER, Vec::new()),
        ]);
        readings(&state, &workers, &CpuTimes::new())[0].1.activity
    }

    #[test]
    fn a_lease_is_idle_only_if_all_of_the_gpus_work_is_known_to_be_others() {
        assert_eq!(activity(Some(&[OWN, NOBODYS]), None), Activity::Busy(30));
        assert_eq!(activity(Some(&[]), Some(0)), Activity::Idle);
        assert_eq!(
            activity(Some(&[NEIGHBOURS, OUTSIDER]), Some(60)),
            Activity::Idle
        );
        assert_eq!(activity(Some(&[NOBODYS]), Some(0)), Activity::Unknown);
        assert_eq!(activity(Some(&[]), Some(50)), Activity::Unknown);
        assert_eq!(activity(Some(&[]), None), Activity::Unknown);
        assert_eq!(activity(None, Some(0)), Activity::Unknown);
    }

    #[test]
    fn work_on_any_gpu_makes_a_lease_busy() {
        use Activity::{Busy, Idle, Unknown};
        assert_eq!(combined(&[Busy(80), Idle]), Busy(40));
        assert_eq!(combined(&[Busy(80), Unknown]), Busy(80));
        assert_eq!(combined(&[Idle, Unknown]), Unknown);
        assert_eq!(combined(&[Idle, Idle]), Idle);
        assert_eq!(combined(&[]), Unknown);
    }
}
