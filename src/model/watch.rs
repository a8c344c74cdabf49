//! What the monitor knows about the running leases, from one sample to the next.

use super::episode::{Ending, Episode};
use super::gpu::{Cursors, DRIVER_MEMORY, Gpu};
use super::lease::{Lease, LeaseId};
use super::pulse::{Footprints, Pulse};
use super::reclaim::Warning;
use super::time::{Moment, micros, millis};
use super::units::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// While history cannot be saved, only this many ended leases keep their figures.
const MOST_UNSAVED: usize = 5000;
/// The driver may take this many microseconds over one sample, so a shorter time could have none.
const SHORTEST_LOOK_BACK: u64 = 1_000_000;

/// By PID, the leases that each process on a GPU belongs to. An outsider has none, and a process
/// that cannot be placed at all is left out.
pub type Workers = BTreeMap<u32, Vec<LeaseId>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    /// The lease has computed since the last sample. The percentage may have been rounded down to 0.
    Busy(u32),
    Idle,
    #[default]
    Unknown,
}

/// One lease in one sample.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// By the driver's word alone.
    pub activity: Activity,
    /// The most that it uses of any one GPU.
    pub used: Option<Bytes>,
    pub overrun: Bytes,
    pub footprints: Footprints,
}

/// How much of the time since the last sample a new one speaks for.
#[derive(Clone, Copy)]
struct Coverage {
    /// If more time than this has passed, the monitor was down.
    longest_gap_ms: u64,
    /// Whether the driver had forgotten some of its samples before they were read.
    has_hole: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watched {
    pub episode: Episode,
    pub activity: Activity,
    /// How long every sample has found it idle.
    pub idle_for_ms: u64,
    pub pulse: Pulse,
    pub overrun: Bytes,
    /// How many samples in a row have found it over its share.
    pub samples_over: u32,
    /// Whether its owner has ever been told of that, or that it has no lease.
    #[serde(rename = "was_told_of_overrun")]
    pub was_told: bool,
    /// Whether it has been shrunk since it last worked or grew, or that has been tried.
    pub was_shrunk: bool,
    pub warnings: Vec<Warning>,
    /// The warning is saved before the work is signalled, so that history gets the reason whatever happens.
    pub stopping: Option<Warning>,
}

impl Watched {
    fn observe(&mut self, lease: &Lease, reading: &Reading, now: Moment, coverage: Coverage) {
        let mut episode = Episode::of(lease, now);
        let mut elapsed_ms = episode.duration_ms.saturating_sub(self.episode.duration_ms);
        episode.duration_ms = self.episode.duration_ms + elapsed_ms;
        let has_stirred = self.pulse.has_stirred(&reading.footprints, elapsed_ms);
        let activity = match reading.activity {
            // The lease is in use, but nothing shows whether it has computed on its GPU.
            Activity::Idle if has_stirred => Activity::Unknown,
            activity => activity,
        };
        // The lease may have done anything while the monitor was down.
        if elapsed_ms > coverage.longest_gap_ms {
            elapsed_ms = 0;
            self.idle_for_ms = 0;
            self.samples_over = 0;
        }
        if coverage.has_hole {
            elapsed_ms = elapsed_ms.min(millis(DRIVER_MEMORY));
            self.idle_for_ms = 0;
        }

        episode.measures = self.episode.measures;
        let measures = &mut episode.measures;
        measures.peak = measures.peak.max(reading.used);
        match activity {
            Activity::Busy(percent) => {
                measures.busy_ms += elapsed_ms;
                measures.percent_ms += u64::from(percent) * elapsed_ms;
                self.idle_for_ms = 0;
            }
            Activity::Idle => {
                measures.idle_ms += elapsed_ms;
                self.idle_for_ms += elapsed_ms;
            }
            Activity::Unknown => self.idle_for_ms = 0,
        }
        self.samples_over = match reading.overrun {
            Bytes::ZERO => 0,
            _ => self.samples_over.saturating_add(1),
        };
        let mut sizes = episode.gpus.iter().zip(&self.episode.gpus);
        if self.idle_for_ms == 0 || sizes.any(|(now, before)| now.share > before.share) {
            self.was_shrunk = false;
        }
        self.overrun = reading.overrun;
        self.activity = activity;
        self.episode = episode;
    }

    /// The warning whose stop comes first.
    pub fn next_stop(&self) -> Option<&Warning> {
        let stopping = self
            .warnings
            .iter()
            .filter(|warning| warning.stop_at.is_some());
        stopping.min_by_key(|warning| warning.stop_at)
    }

    pub fn main_warning(&self) -> Option<&Warning> {
        self.next_stop().or(self.warnings.first())
    }

    /// The lease's episode, now that it has left the ledger.
    fn close(self) -> Episode {
        let cause = self.stopping.as_ref().map(|warning| warning.cause);
        // Nothing else tells of an outsider's end.
        let otherwise = if self.episode.outside {
            Ending::Finished
        } else {
            Ending::Unknown
        };
        Episode {
            ending: Some(cause.map_or(otherwise, Ending::from)),
            detail: self.stopping.map(|warning| warning.reason),
            ..self.episode
        }
    }
}

/// The watchlist is kept in `state_dir`, for `status` and for the next monitor if this one is killed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watchlist {
    /// In microseconds after boot.
    pub sampled: u64,
    pub leases: BTreeMap<LeaseId, Watched>,
    /// The leases that have ended, until history has them.
    pub unsaved: Vec<Episode>,
    pub cursors: Cursors,
    /// When the driver was last asked who computes, in microseconds after boot.
    pub asked: u64,
    /// The users whom the host's rules did not apply to.
    pub exempt: BTreeSet<u32>,
    /// The driver still reports on a process just after it has ended, when only this can say whose it was.
    pub workers: Workers,
}

impl Watchlist {
    /// Takes back any cursor that would hide new samples. The driver stamps them by the wall clock, which
    /// can be set back, and some of its stamps are rubbish.
    pub fn rewind_cursors(&mut self, now: Moment) {
        let unread = now.uptime.saturating_sub(self.asked);
        let unix_micros = now.unix_ms.saturating_mul(1000);
        let latest = unix_micros.saturating_sub(unread.max(SHORTEST_LOOK_BACK));
        for cursor in self.cursors.values_mut() {
            *cursor = latest.min(*cursor);
        }
    }

    /// Notes how far the driver's samples have been read, and says whether any were lost before that.
    fn follow_driver(&mut self, gpus: &[Gpu]) -> bool {
        for gpu in gpus {
            if let Some(latest) = gpu.work.iter().flatten().map(|sample| sample.time).max() {
                self.cursors.insert(gpu.uuid.clone(), latest);
            }
        }
        let asked = gpus.iter().filter_map(|gpu| gpu.work_asked);
        let unread = asked.clone().max().unwrap_or(0).saturating_sub(self.asked);
        self.asked = asked.min().unwrap_or(self.asked);
        unread > micros(DRIVER_MEMORY)
    }

    /// `readings` has every lease that is alive, and was made from `gpus`.
    pub fn advance(
        &mut self,
        readings: &[(&Lease, Reading)],
        gpus: &[Gpu],
        now: Moment,
        longest_gap_ms: u64,
    ) {
        let coverage = Coverage {
            longest_gap_ms,
            has_hole: self.follow_driver(gpus),
        };
        let mut earlier = Self {
            leases: std::mem::take(&mut self.leases),
            ..Self::default()
        };
        for (lease, reading) in readings {
            let mut watched = Watched::default();
            if earlier.get(lease).is_some() {
                watched = earlier.leases.remove(&lease.id).unwrap_or_default();
            }
            watched.observe(lease, reading, now, coverage);
            self.leases.insert(lease.id.clone(), watched);
        }
        self.unsaved
            .extend(earlier.leases.into_values().map(Watched::close));
        self.unsaved.truncate(MOST_UNSAVED);
        self.sampled = now.uptime;
    }

    pub fn get(&self, lease: &Lease) -> Option<&Watched> {
        let watched = self.leases.get(&lease.id);
        watched.filter(|watched| watched.episode.uid == lease.uid)
    }

    pub fn is_running(&self, episode: &Episode) -> bool {
        let watched = self.leases.get(&episode.id);
        watched.is_some_and(|watched| watched.episode.uid == episode.uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::bound;

    const GAP_MS: u64 = 25_000;

    /// Each sample is a time in seconds after the grant, and what was seen.
    fn after(samples: &[(u64, Activity)]) -> Watched {
        let mut lease = bound(1, 0, 1000).lease;
        lease.granted = Some(0);
        let mut list = Watchlist::default();
        for (seconds, activity) in samples {
            let now = Moment {
                uptime: seconds * 1_000_000,
                unix_ms: 1_000_000_000 + seconds * 1000,
            };
            let reading = Reading {
                activity: *activity,
                ..Reading::default()
            };
            let gpu = Gpu {
                work_asked: Some(now.uptime),
                ..Gpu::default()
            };
            list.advance(&[(&lease, reading)], &[gpu], now, GAP_MS);
        }
        list.get(&lease).unwrap().clone()
    }

    #[test]
    fn only_an_unbroken_run_of_idle_samples_is_idle_time() {
        use Activity::{Busy, Idle, Unknown};
        let cases: [(&[(u64, Activity)], u64); 6] = [
            (&[(10, Idle), (20, Idle), (30, Idle)], 30),
            (&[(10, Idle), (20, Busy(0)), (30, Idle)], 10),
            (&[(10, Idle), (20, Unknown), (30, Idle)], 10),
            (&[(10, Idle), (9000, Idle), (9010, Idle)], 10),
            (&[(9000, Idle)], 0),
            (&[(10, Idle), (21, Idle), (26, Idle)], 15),
        ];
        for (samples, seconds) in cases {
            assert_eq!(after(samples).idle_for_ms, seconds * 1000, "{samples:?}");
        }
    }

    #[test]
    fn the_mean_leaves_out_the_time_that_was_not_measured() {
        use Activity::{Busy, Idle, Unknown};
        let samples = [(10, Busy(90)), (20, Unknown), (40, Idle), (900, Busy(100))];
        // The driver remembered only half of the idle time.
        let episode = after(&samples).episode;
        assert_eq!(episode.measures.mean_utilization(), Some(45));
        assert_eq!(episode.duration_ms, 900_000);
    }
}
