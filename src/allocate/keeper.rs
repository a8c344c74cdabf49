//! A job's keeper: a sleeping process that ends the lease as soon as the job's work has ended.
//!
//! A reader that can see the job's processes judges for itself, so a keeper that is killed or suspended
//! changes nothing for it. Other readers rely on the keeper's lock, and on its removing the record.

use crate::error::Result;
use crate::host::exit_watch::ExitWatch;
use crate::host::logging::OrLog;
use crate::host::{background, clock, job_processes, process};
use crate::ledger::job_lock::JobLock;
use crate::ledger::liveness::Left;
use crate::ledger::{End, Ledger};
use crate::model::episode::{Ending, Episode};
use crate::model::holder::Holder;
use crate::model::lease::{Lease, LeaseId, State};
use crate::model::outcome::Exit;
use std::os::fd::AsFd;
use std::time::Duration;
use std::{env, thread};

/// How often the keeper checks that the process which it follows has not become another job.
const RECHECK: Duration = Duration::from_secs(2);
/// The pauses between searches for work that cannot be found double from this, up to `RECHECK`.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// `first` is the job's first process. This one must not have the job's mark. The job may still be waiting.
pub fn start(ledger: &Ledger, id: &LeaseId, first: u32) -> Result<()> {
    let lock = ledger.keepers_lock(id)?;
    let exit_watch = ExitWatch::on(first);
    let mut kept = vec![lock.as_fd()];
    kept.extend(exit_watch.as_ref().map(AsFd::as_fd));
    background::spawn(&kept, || {
        env::set_current_dir("/").or_log("leave the job's directory");
        while !process::wait_for_end(first, Duration::MAX) {}
        if let Some(episode) = see_out(ledger, id, &lock)
            && let Some(code) = exit_watch.as_ref().and_then(ExitWatch::code)
        {
            ledger.tell_of_exit(episode, Exit::new(code, ""));
        }
    })
}

/// Once a job's first process has ended, waits for the rest of its work, and ends its lease. It returns the
/// lease's episode, unless someone else has ended it.
pub fn see_out(ledger: &Ledger, id: &LeaseId, lock: &JobLock) -> Option<Episode> {
    let job = ledger.peek(id)?.lease;
    // What an engine's client leaves running is a container, which takes the lease over.
    if job.holder() != Holder::Job {
        return None;
    }
    wait_for_later_work(ledger, &job, lock);
    let episode = Episode {
        ending: Some(Ending::Finished),
        ..Episode::of(&job, clock::now())
    };
    let is_own_to_end = job.state == State::Bound && ledger.has_record(id);
    ledger.finish(&job, End::Seen).or_log("end a job's lease");
    is_own_to_end.then_some(episode)
}

fn wait_for_later_work(ledger: &Ledger, job: &Lease, lock: &JobLock) {
    let mut pause = FIRST_PAUSE;
    loop {
        match ledger.left_of(job) {
            Left::Work(work) => {
                lock.point_to(work.pid).or_log("point to a job's work");
                while job_processes::is_work(job, work) && !process::wait_for_end(work.pid, RECHECK)
                {
                }
            }
            Left::Unknown => {
                thread::sleep(pause);
                pause = RECHECK.min(pause * 2);
            }
            Left::Nothing => return,
        }
    }
}
