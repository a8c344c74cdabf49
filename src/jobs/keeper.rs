//! The parent of a submitted job's command. It records the start, and later how the job has ended.

use super::ending::{self, Conclusion};
use super::wake;
use crate::allocate::keeper::see_out;
use crate::error::Result;
use crate::host::background::Ward;
use crate::host::clock;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::ledger::Ledger;
use crate::ledger::job_lock::JobLock;
use crate::ledger::jobs::{Attempt, Queue};
use crate::ledger::monitor_dir::MonitorDir;
use crate::model::episode::{Ending, Episode};
use crate::model::job::{End, Event, Job, Stamp};
use crate::model::outcome::{Exit, Outcome};
use crate::model::snapshot::Liveness;
use crate::model::time::millis;
use crate::model::units::Bytes;
use crate::placement;
use std::thread;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Keeper<'a> {
    config: &'a Config,
    ledger: Ledger,
    queue: Queue,
    job: &'a Job,
    lock: JobLock,
    started: Stamp,
}

impl<'a> Keeper<'a> {
    /// For a job that has just got its lease. `None` if it must not start after all, as when it has been
    /// cancelled meanwhile. A new job is stored along with its start.
    pub fn record_start(
        config: &'a Config,
        queue: &Queue,
        job: &'a Job,
        is_new: bool,
    ) -> Result<Option<Self>> {
        let ledger = Ledger::of(config);
        let lock = ledger.keepers_lock(&job.lease)?;
        let mut queue = queue.clone();
        let mut locked = queue.lock()?;
        let mut events = Vec::new();
        if is_new {
            events.push(Event::Submitted(Box::new((*job.submission).clone())));
        } else if !locked.jobs().may_start(job) {
            return Ok(None);
        }
        let started = clock::stamp();
        events.push(Event::Started {
            job: job.id.clone(),
            at: started.clone(),
        });
        locked.append(events)?;
        drop(locked);
        Ok(Some(Self {
            config,
            ledger,
            queue,
            job,
            lock,
            started,
        }))
    }

    /// Returns once the command and all that it has left running have ended, and that is recorded.
    pub fn see_through(mut self, mut ward: Ward, attempt: Attempt) {
        let Some(code) = ward.wait().or_log("wait for the job") else {
            return;
        };
        let is_code_of_work = if self.job.submission.is_container {
            !self.wait_for_container()
        } else {
            see_out(&self.ledger, &self.job.lease, &self.lock);
            true
        };
        let is_all_ending = ward.is_all_ending();
        let last_words = attempt.last_words().or_log("read the job's output");
        let exit = Exit::new(code, &last_words.unwrap_or_default());

        let told = self.lock.word_left();
        if let Some(episode) = &told
            && is_code_of_work
        {
            self.ledger.tell_of_exit(episode.clone(), exit);
        }
        let episode = Episode {
            exit: Some(exit),
            ..told.unwrap_or_else(|| Episode {
                ending: Some(Ending::Finished),
                ..Episode::default()
            })
        };
        self.record(&self.judge(&episode, exit, is_all_ending));
        drop(attempt);
        if !is_all_ending && wake::has_work(&self.queue.jobs) {
            wake::start_runner(&self.queue).or_log("start the runner");
        }
    }

    /// Returns whether the container has outlasted its engine's client, as it does with `-d`.
    fn wait_for_container(&self) -> bool {
        let mut has_outlasted = false;
        // A container that has restarted has a new lease.
        while let Some(snapshot) = self.ledger.snapshot().or_log("read the ledger")
            && let Some(entry) = snapshot
                .known_as(&self.job.lease)
                .or(snapshot.known_as(&self.job.id))
        {
            if entry.liveness == Liveness::Dead {
                break;
            }
            has_outlasted = true;
            while self.ledger.living(&entry.lease.id).is_some() {
                thread::sleep(PAUSE);
            }
        }
        // The poststop hook tells what the container was refused, a moment after its process has gone.
        for _ in 0..10 {
            if self.lock.word_left().is_some() || !self.ledger.has_record(&self.job.lease) {
                break;
            }
            thread::sleep(PAUSE);
        }
        has_outlasted
    }

    /// The outcome, with any phrase that says more.
    fn outcome(
        &self,
        episode: &Episode,
        exit: Exit,
        is_all_ending: bool,
    ) -> (Outcome, Option<String>) {
        if let (Some(outcome @ (Outcome::Stopped | Outcome::TimedOut)), Some(detail)) =
            (episode.outcome(), &episode.detail)
        {
            let link = if episode.ending == Some(Ending::Stopped) {
                ""
            } else {
                "because "
            };
            return (outcome, Some(format!("{link}{detail}")));
        }
        if is_all_ending {
            return (
                Outcome::Lost,
                Some("because the host or the login session was shut down".into()),
            );
        }
        match exit.outcome(episode.measures.shortfall.is_some()) {
            Outcome::Failed if self.queue.folder(&self.job.id).is_out_of_space() => (
                Outcome::Failed,
                Some("while the disk that has its output was full".into()),
            ),
            outcome => (outcome, None),
        }
    }

    fn judge(&self, episode: &Episode, exit: Exit, is_all_ending: bool) -> Conclusion {
        let (outcome, detail) = self.outcome(episode, exit, is_all_ending);
        let at = clock::stamp();
        Conclusion {
            job: self.job.id.clone(),
            larger_share: match outcome {
                Outcome::OutOfMemory => self.larger_share(episode),
                _ => None,
            },
            end: End {
                outcome,
                exit_code: Some(exit.code),
                detail,
                ran_ms: Some(millis(self.started.age(&at))),
                peak: episode.measures.peak.or_else(|| self.sampled_peak()),
                at,
            },
        }
    }

    fn larger_share(&self, episode: &Episode) -> Option<Bytes> {
        // The quota may have changed in the days that the job has run.
        let file = self.queue.jobs.site.config.as_ref();
        let config =
            Config::load(file.map(|file| file.as_path())).or_log("read the config file again");
        let config = config.as_ref().unwrap_or(self.config);
        placement::larger_share(
            episode,
            config.context_reserve,
            config.quota_of(episode.uid),
        )
    }

    fn sampled_peak(&self) -> Option<Bytes> {
        let watchlist = MonitorDir::of(&self.config.state_dir).watchlist();
        watchlist.leases.get(&self.job.lease)?.episode.measures.peak
    }

    /// Only this process knows the outcome, so it stays until the home directory takes that.
    fn record(&mut self, ending: &Conclusion) {
        while self.queue.exists() {
            let locked = self.queue.lock();
            let recorded = locked.and_then(|mut locked| {
                let job = locked.jobs().get(&self.job.id);
                if !job.is_some_and(|job| job.is_running() && job.lease == self.job.lease) {
                    return Ok(());
                }
                ending::conclude(&mut locked, vec![ending.clone()])
            });
            if recorded.or_log("record the job's end").is_some() {
                return;
            }
            thread::sleep(RETRY_AFTER);
        }
    }
}
