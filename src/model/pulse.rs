//! The second witness to a lease's use: what its processes on a GPU do between two samples.
//!
//! The driver looks about six times a second, so it misses most work that takes a few milliseconds.
//! Such work still costs CPU time. So do the threads of an idle process, which wake now and then, and
//! each process is therefore compared with its own habit.

use super::units::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How much CPU time a sample must exceed the habit by. Jupyter's emptiest cell takes about 4 ms.
const LEAST_BURST_MICROS: u64 = 2000;
/// No idle process has a habit above this, which is 1% of a core. In five seconds, an idle Jupyter
/// kernel takes about 2 ms, and an idle Uvicorn server about 15 ms.
const MOST_IDLE_MICROS_PER_SECOND: u64 = 10_000;
/// About how many samples a habit is the mean of.
const HABIT_SAMPLES: u64 = 4;

/// The CPU time that each process has taken so far, in microseconds, by PID.
pub type CpuTimes = BTreeMap<u32, u64>;

/// One process in one sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Footprint {
    pub cpu_micros: u64,
    /// The sum over the lease's GPUs.
    pub memory: Bytes,
}

/// By PID.
pub type Footprints = BTreeMap<u32, Footprint>;

/// What earlier samples have shown of a lease's processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pulse {
    last: Footprints,
    /// The microseconds of CPU time that each process usually takes in a second.
    habits: BTreeMap<u32, u64>,
}

impl Pulse {
    /// Takes in a sample, and says whether the processes have done anything since the last.
    pub fn has_stirred(&mut self, footprints: &Footprints, elapsed_ms: u64) -> bool {
        let mut has_stirred = !footprints.keys().eq(self.last.keys());
        let mut habits = BTreeMap::new();
        for (pid, now) in footprints {
            let Some(last) = self.last.get(pid) else {
                continue;
            };
            // A clock that has run backwards is that of a new process with the same PID.
            let Some(spent) = now.cpu_micros.checked_sub(last.cpu_micros) else {
                has_stirred = true;
                continue;
            };
            let rate = spent.saturating_mul(1000) / elapsed_ms.max(1);
            let habit = self.habits.get(pid).copied().unwrap_or(0);
            has_stirred |= now.memory != last.memory || spent > allowance(habit, elapsed_ms);
            habits.insert(*pid, next_habit(habit, rate));
        }
        self.last.clone_from(footprints);
        self.habits = habits;
        has_stirred
    }
}

/// The most CPU time, in microseconds, that is still only the habit. Waking costs more on a busy host.
fn allowance(habit: u64, elapsed_ms: u64) -> u64 {
    let usual = habit.saturating_mul(elapsed_ms) / 1000;
    usual + usual / 2 + LEAST_BURST_MICROS
}

fn next_habit(habit: u64, rate: u64) -> u64 {
    habit - habit / HABIT_SAMPLES + rate.min(MOST_IDLE_MICROS_PER_SECOND) / HABIT_SAMPLES
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL_MS: u64 = 5000;
    /// Measured microseconds of CPU time in five seconds.
    const IDLE_KERNEL: [u64; 8] = [1247, 1622, 1171, 1746, 2093, 2853, 2192, 1388];
    const IDLE_SERVER: [u64; 8] = [15452, 13413, 13430, 15959, 17893, 15869, 14545, 13847];
    const EMPTY_CELL: u64 = 6368;

    fn one_process(pid: u32, cpu_micros: u64, mib: u64) -> Footprints {
        let memory = Bytes::mib(mib);
        [(pid, Footprint { cpu_micros, memory })].into()
    }

    /// Whether a sample with `last` stirs, once the process has long had this habit.
    fn stirs_after(habit: &[u64], last: u64) -> bool {
        let mut pulse = Pulse::default();
        let mut total = 0;
        for spent in habit.iter().cycle().take(40) {
            total += spent;
            pulse.has_stirred(&one_process(1, total, 500), INTERVAL_MS);
        }
        pulse.has_stirred(&one_process(1, total + last, 500), INTERVAL_MS)
    }

    #[test]
    fn background_threads_do_not_stir() {
        for habit in [IDLE_KERNEL, IDLE_SERVER] {
            assert!(!habit.iter().any(|spent| stirs_after(&habit, *spent)));
        }
    }

    #[test]
    fn a_cell_or_a_request_stirs() {
        assert!(stirs_after(&IDLE_KERNEL, EMPTY_CELL));
        assert!(stirs_after(&IDLE_SERVER, 30_000));
    }

    #[test]
    fn steady_work_never_becomes_a_habit() {
        assert!(stirs_after(&[100_000], 100_000));
    }

    #[test]
    fn any_change_of_memory_or_of_processes_stirs() {
        for (next, stirs) in [
            (one_process(1, 9000, 500), false),
            (one_process(1, 9000, 498), true),
            (one_process(1, 10, 500), true),
            (one_process(2, 9000, 500), true),
            (Footprints::new(), true),
        ] {
            let mut pulse = Pulse::default();
            pulse.has_stirred(&one_process(1, 9000, 500), INTERVAL_MS);
            assert_eq!(pulse.has_stirred(&next, INTERVAL_MS), stirs, "{next:?}");
        }
    }
}
