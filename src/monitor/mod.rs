//! The monitor. `Monitor::round` is all that it does, from top to bottom.
//!
//! It may be killed between any two steps. The watchlist is saved before history is, the journal is
//! emptied only afterwards, and history takes the same news twice with no effect.

mod as_owner;
mod outsiders;
mod reclaim;
mod recorder;
mod runners;
mod sizers;

pub use runners::Reviver;

use crate::allocate::resize::by_hand;
use crate::error::{Error, Result};
use crate::host::clock;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::socket::Listener;
use crate::host::users::Identity;
use crate::ledger::Ledger;
use crate::ledger::monitor_dir::MonitorDir;
use crate::model::reclaim::Warning;
use crate::model::snapshot::Entry;
use crate::model::state::HostState;
use crate::model::time::millis;
use crate::model::watch::{Watched, Watchlist};
use crate::nvidia::gpus::{MayChange, Scope};
use crate::placement;
use crate::state::{reader, workers};
use nix::fcntl::Flock;
use outsiders::Blame;
use reclaim::Reclaimer;
use recorder::Recorder;
use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

/// Someone who holds the ledger's lock must not hold the monitor up.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// How late a round may be before the monitor counts as frozen. A busy disk can keep it waiting.
const ALLOWED_DELAY: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);

pub struct Monitor {
    pub config: Config,
    folder: MonitorDir,
    _only_one: Flock<File>,
    watchlist: Watchlist,
    recorder: Recorder,
    reclaimer: Reclaimer,
    blame: Blame,
}

impl Monitor {
    pub fn start(config: Config) -> Result<Self> {
        let folder = MonitorDir::of(&config.state_dir);
        folder.prepare()?;
        let only_one = folder.lock()?;
        folder.remove_unfinished();
        Ok(Self {
            watchlist: folder.watchlist(),
            recorder: Recorder::default(),
            reclaimer: Reclaimer::default(),
            blame: Blame::default(),
            _only_one: only_one,
            folder,
            config,
        })
    }

    /// Lets others count on this process, until its next round is overdue.
    pub fn promise_next_round(&self) -> Result<()> {
        let config = &self.config;
        self.folder.prepare()?;
        self.folder
            .announce(config.longest_gap() + config.nvml_timeout + ALLOWED_DELAY)
    }

    /// No fault keeps the other steps from being done, so it returns them all.
    pub fn round(&mut self) -> Vec<Error> {
        self.reclaimer.collect(&mut self.watchlist, &self.config);
        let Sample {
            state,
            watched,
            driver_fault,
        } = match sample(&self.config, &mut self.watchlist, MayChange::OwnFiles) {
            Ok(sampled) => sampled,
            Err(error) => {
                self.folder.note_recording(Some(&error));
                return vec![error];
            }
        };
        let mut faults = Vec::from_iter(driver_fault);
        let mut actions = reclaim::review(&self.config, &state, &watched, &mut self.watchlist);
        self.reclaimer.plan(&mut actions, &mut self.watchlist);
        faults.extend(self.folder.save_watchlist(&self.watchlist).err());
        faults.extend(self.folder.save_outsiders(&state.outsiders).err());
        self.reclaimer.act(actions, &watched.snapshot, &self.config);

        self.sweep(&state);
        sizers::tend(&self.config, &state);
        self.blame.update(&self.config, &state);
        let recorded =
            self.recorder
                .record(&self.config, &mut self.watchlist, &state.inventory.gpus);
        faults.extend(recorded.err());
        faults.extend(self.reclaimer.failures());
        faults
    }

    pub fn listen(&self) -> Result<Listener> {
        self.folder.listen()
    }

    /// Sleeps until the next round, and meanwhile changes sizes for users who cannot.
    pub fn serve_until(&self, listener: Option<&Listener>, deadline: Instant) {
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let Some(listener) = listener else {
                return thread::sleep(left);
            };
            listener.serve_one(left, |question, uid| {
                by_hand::answer(&self.config, question, uid)
            });
            // Anyone can connect, and each caller costs a process of root's.
            thread::sleep(PAUSE.min(deadline.saturating_duration_since(Instant::now())));
        }
    }

    /// One round, and if that begins any stop, more until history has its end.
    pub fn once(&mut self) -> Vec<Error> {
        let mut faults = self.round();
        while self.reclaimer.is_busy() {
            while self.reclaimer.is_busy() {
                thread::sleep(PAUSE);
                self.reclaimer.collect(&mut self.watchlist, &self.config);
            }
            faults = self.round();
        }
        faults
    }

    /// On a quiet host, no start may come to remove a record that has ended and to tell of it.
    fn sweep(&self, state: &HostState) {
        if state.snapshot.ended.is_empty() {
            return;
        }
        let ledger = Ledger::of(&self.config);
        let swept = ledger
            .lock(LOCK_TIMEOUT)
            .and_then(|mut locked| locked.sweep(state.snapshot.clone()));
        swept.or_log("sweep the ledger");
    }
}

pub struct Forecast {
    /// The leases that a round would leave with a warning, each with the one that matters most.
    pub warned: Vec<(Entry, Warning)>,
    pub driver_fault: Option<Error>,
}

/// Samples and decides as a round does, but changes nothing.
pub fn forecast(config: &Config) -> Result<Forecast> {
    let mut watchlist = MonitorDir::of(&config.state_dir).watchlist();
    let Sample {
        state,
        watched,
        driver_fault,
    } = sample(config, &mut watchlist, MayChange::Nothing)?;
    reclaim::review(config, &state, &watched, &mut watchlist);
    let mut warned = Vec::new();
    for entry in watched.snapshot.living {
        if let Some(warning) = watchlist.get(&entry.lease).and_then(Watched::main_warning) {
            warned.push((entry, warning.clone()));
        }
    }
    Ok(Forecast {
        warned,
        driver_fault,
    })
}

struct Sample {
    state: HostState,
    /// The same, with the outsiders as leases.
    watched: HostState,
    driver_fault: Option<Error>,
}

/// Reads the host, and brings the watchlist up to date.
fn sample(config: &Config, watchlist: &mut Watchlist, may_change: MayChange) -> Result<Sample> {
    watchlist.rewind_cursors(clock::now());
    let (mut state, driver_fault) =
        reader::despite_driver(config, Scope::sample(&watchlist.cursors, may_change))?;
    state.outsiders = outsiders::follow(
        config,
        &state,
        &MonitorDir::of(&config.state_dir).outsiders(),
    );
    let watched = state.with_outsiders_as_leases(Identity::current().uid());
    watchlist.workers = workers::workers(&watched, &watchlist.workers);
    let cpu_times = workers::cpu_times(&watchlist.workers);
    let readings = placement::readings(&watched, &watchlist.workers, &cpu_times);
    let gpus = &state.inventory.gpus;
    watchlist.advance(&readings, gpus, clock::now(), millis(config.longest_gap()));
    add_counted_peaks(config, &state, watchlist);
    Ok(Sample {
        state,
        watched,
        driver_fault,
    })
}

fn add_counted_peaks(config: &Config, state: &HostState, watchlist: &mut Watchlist) {
    let ledger = Ledger::of(config);
    for Entry { lease, .. } in &state.snapshot.living {
        if let Some(watched) = watchlist.leases.get_mut(&lease.id) {
            let measures = &mut watched.episode.measures;
            *measures = ledger.counted_by_library(lease).furthest(*measures);
        }
    }
}
