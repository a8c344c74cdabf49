//! Moves what the watchlist and the journal have into history.

mod exit_codes;
mod shutdown;

use crate::error::Result;
use crate::host::config::Config;
use crate::host::{calendar, clock, logging};
use crate::ledger::history::{Batch, History};
use crate::ledger::journal::{Journal, News};
use crate::ledger::monitor_dir::MonitorDir;
use crate::model::episode::Ending;
use crate::model::gpu::Gpu;
use crate::model::lease::LeaseId;
use crate::model::time::millis;
use crate::model::watch::Watchlist;
use crate::text::counted;
use exit_codes::ExitCodes;
use std::collections::BTreeSet;

/// The most files of the journal that are read at once, which bounds the monitor's memory.
const MOST_NEWS: usize = 2000;
/// To spare the disk, a lease that merely runs on is saved only in one round of this many.
const ROUNDS_PER_SAVE: u64 = 6;

#[derive(Default)]
pub struct Recorder {
    /// The database is opened afresh after a failure, and when the admin has moved it.
    history: Option<History>,
    rounds: u64,
    /// The running leases that history has.
    saved: BTreeSet<LeaseId>,
    exit_codes: ExitCodes,
}

impl Recorder {
    pub fn record(
        &mut self,
        config: &Config,
        watchlist: &mut Watchlist,
        gpus: &[Gpu],
    ) -> Result<()> {
        let outcome = self.save_all(config, watchlist, gpus);
        MonitorDir::of(&config.state_dir).note_recording(outcome.as_ref().err());
        self.exit_codes.ask(config);
        outcome
    }

    fn save_all(&mut self, config: &Config, watchlist: &mut Watchlist, gpus: &[Gpu]) -> Result<()> {
        let mut history = self.open(config)?;
        if self.rounds.is_multiple_of(ROUNDS_PER_SAVE) {
            self.saved.clear();
        }
        self.rounds += 1;
        forget_old(&mut history, config)?;
        while self.save_batch(&mut history, config, watchlist, gpus)? {}
        self.history = Some(history);
        Ok(())
    }

    fn open(&mut self, config: &Config) -> Result<History> {
        match self.history.take() {
            Some(history) if history.is_in_place() => return Ok(history),
            Some(history) => {
                logging::notice("history.db has been moved or replaced, so it is opened afresh");
                history.leave();
            }
            None => {}
        }
        self.saved.clear();
        History::open_to_write(&config.data_dir)
    }

    /// Returns whether the journal may have more.
    fn save_batch(
        &mut self,
        history: &mut History,
        config: &Config,
        watchlist: &mut Watchlist,
        gpus: &[Gpu],
    ) -> Result<bool> {
        let mut news = Journal::of(&config.state_dir).read(MOST_NEWS);
        let is_full_batch = news.len() == MOST_NEWS;
        // Such a lease has ended since the sample, and its news is for the next round.
        news.retain(|news| !watchlist.is_running(&news.episode));
        blame_shutdown(&mut news);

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
        // The file was moved during this round, so the news is kept for the next one.
        if !history.is_in_place() {
            return Ok(false);
        }

        self.saved = watchlist.leases.keys().cloned().collect();
        watchlist.unsaved.clear();
        for news in &news {
            self.exit_codes.note(&news.episode);
            news.discard();
        }
        Ok(is_full_batch && !news.is_empty())
    }
}

fn forget_old(history: &mut History, config: &Config) -> Result<()> {
    let forgotten = history.forget_old(clock::now().unix_ms, config.history_keep)?;
    if let Some(last) = forgotten.jumped_from {
        logging::notice(format_args!(
            "the date is {}, and the monitor last ran on {}, so check the clock. The days between do not count towards history.keep",
            calendar::date(clock::unix_seconds()),
            calendar::date(last),
        ));
    }
    if forgotten.rows > 0 {
        logging::notice(format_args!(
            "history.keep has run out for {} from before {}",
            counted(forgotten.rows, "record"),
            calendar::date_and_time(forgotten.before),
        ));
    }
    Ok(())
}

/// A keeper or a hook sees only that the work has gone, and cannot tell that a shutdown ended it.
fn blame_shutdown(news: &mut [News]) {
    let episodes = news.iter_mut().map(|news| &mut news.episode);
    let finished =
        Vec::from_iter(episodes.filter(|episode| episode.ending == Some(Ending::Finished)));
    if finished.is_empty() {
        return;
    }
    let Some(began) = shutdown::began() else {
        return;
    };
    for episode in finished {
        if episode.ended_ms() >= began {
            episode.ending = Some(Ending::Reboot);
        }
    }
}
