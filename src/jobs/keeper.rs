//! The parent of a submitted job's command. It records the start, and later how the job has ended.

use super::ending::{self, Conclusion};
use super::{container, wake};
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
use crate::model::time::millis;
use crate::model::units::Bytes;
use crate::placement;
use std::thread;
use std::time::Duration;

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
        let mut has_outlasted = false;
        if self.job.submission.is_container {
            has_outlasted = container::wait_for_end(self.job, &self.ledger, &self.lock);
        } else {
            see_out(&self.ledger, &self.job.lease, &self.lock);
        }
        let is_all_ending = ward.is_all_ending();
        let told = self.lock.word_left();
        let mut episode = told.clone().unwrap_or_else(|| Episode {
            ending: Some(Ending::Finished),
            ..Episode::default()
        });
        let last_words = attempt.last_words().or_log("read the job's output");
        let exit = Exit::new(code, &last_words.unwrap_or_default());
        episode.exit = Some(exit);
        if has_outlasted {
            self.add_containers_end(&mut episode);
        } else if let Some(told) = told {
            self.ledger.tell_of_exit(told, exit);
        }
        self.record(&self.judge(&episode, is_all_ending));
        drop(attempt);
        if !is_all_ending && wake::has_work(&self.queue.jobs) {
            wake::start_runner(&self.queue).or_log("start the runner");
        }
    }

    /// For a container that has outlasted its client, whose exit code `episode` has so far.
    fn add_containers_end(&mut self, episode: &mut Episode) {
        // A client that detaches exits with 0, so only its failure says anything.
        let failure = episode.exit.filter(|exit| exit.code != 0);
        let code = container::exit_code(self.job, &self.queue, episode);
        episode.exit = code.map(|code| Exit::new(code, "")).or(failure);

        // This process is told only of the first lease's end, and each restart has another.
        self.queue.refresh().or_log("read the queue");
        let job = self.queue.jobs.get(&self.job.id);
        if let Some(by_whom) = job.and_then(|job| job.stopped_by.clone()) {
            episode.ending = Some(Ending::Stopped);
            episode.detail = Some(by_whom);
        }
    }

    /// The outcome, with any phrase that says more.
    fn outcome(&self, episode: &Episode, is_all_ending: bool) -> (Outcome, Option<String>) {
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
        let Some(exit) = episode.exit else {
            let why = "because its engine did not say how the container exited";
            return (Outcome::Lost, Some(why.into()));
        };
        match exit.outcome(episode.unmet_need().is_some()) {
            Outcome::Failed if self.queue.folder(&self.job.id).is_out_of_space() => (
                Outcome::Failed,
                Some("while the disk that has its output was full".into()),
            ),
            outcome => (outcome, None),
        }
    }

    fn judge(&self, episode: &Episode, is_all_ending: bool) -> Conclusion {
        let (outcome, detail) = self.outcome(episode, is_all_ending);
        let at = clock::stamp();
        Conclusion {
            job: self.job.id.clone(),
            larger_share: match outcome {
                Outcome::OutOfMemory => self.larger_share(episode),
                _ => None,
            },
            end: End {
                outcome,
                exit_code: episode.exit.map(|exit| exit.code),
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
