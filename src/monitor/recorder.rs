//! Moves what the watchlist and the journal have into history.

use crate::error::Result;
use crate::host::clock;
use crate::host::config::Config;
use crate::ledger::history::{Batch, History};
use crate::ledger::journal::Journal;
use crate::model::gpu::Gpu;
use crate::model::lease::LeaseId;
use crate::model::time::millis;
use crate::model::watch::Watchlist;
use std::collections::BTreeSet;

/// The most files of the journal that are read at once, which bounds the monitor's memory.
const MOST_NEWS: usize = 2000;
/// To spare the disk, a lease that merely runs on is saved only in one round of this many.
const ROUNDS_PER_SAVE: u64 = 6;

#[derive(Default)]
pub struct Recorder {
    /// The database is opened afresh after a failure, in case the admin has replaced the file.
    history: Option<History>,
    rounds: u64,
    /// The running leases that history has.
    saved: BTreeSet<LeaseId>,
}

impl Recorder {
    pub fn record(
        &mut self,
        config: &Config,
        watchlist: &mut Watchlist,
        gpus: &[Gpu],
    ) -> Result<()> {
        let mut history = match self.history.take() {
            Some(history) => history,
            None => History::open_to_write(&config.data_dir)?,
        };
        if self.rounds.is_multiple_of(ROUNDS_PER_SAVE) {
            self.saved.clear();
            history.forget_before(
                clock::now()
                    .unix_ms
                    .saturating_sub(millis(config.history_keep)),
            )?;
        }
        self.rounds += 1;
        while self.save_batch(&mut history, config, watchlist, gpus)? == MOST_NEWS {}
        self.history = Some(history);
        Ok(())
    }

    /// Returns how many files of the journal it took.
    fn save_batch(
        &mut self,
        history: &mut History,
        config: &Config,
        watchlist: &mut Watchlist,
        gpus: &[Gpu],
    ) -> Result<usize> {
        let mut news = Journal::of(&config.state_dir).read(MOST_NEWS);
        // Such a lease has ended since the sample, and its news is for the next round.
        news.retain(|news| !watchlist.is_running(&news.episode));

        let running = watchlist.leases.values().map(|watched| &watched.episode);
        let mut episodes = Vec::from_iter(&watchlist.unsaved);
        episodes.extend(news.iter().map(|news| &news.episode));
        episodes.extend(running.filter(|episode| !self.saved.contains(&episode.id)));
        history.save(&Batch {
            episodes,
            watchlist,
            gpus,
            longest_gap_ms: millis(config.longest_gap()),
        })?;

        self.saved = watchlist.leases.keys().cloned().collect();
        watchlist.unsaved.clear();
        for news in &news {
            news.discard();
        }
        Ok(news.len())
    }
}
