//! Follows a job's container from the moment that its engine's client has exited.

use crate::engines::exit_codes::{self, PAUSES, TIMEOUT};
use crate::engines::run_command::{self, Work};
use crate::host::child::Child;
use crate::host::logging::OrLog;
use crate::ledger::Ledger;
use crate::ledger::job_lock::JobLock;
use crate::ledger::jobs::Queue;
use crate::model::episode::Episode;
use crate::model::job::Job;
use crate::model::snapshot::Liveness;
use std::thread;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(100);

/// Returns once the container has ended for good, with whether it may have outlasted its client. The client's
/// exit code is then not the container's.
pub fn wait_for_end(job: &Job, ledger: &Ledger, lock: &JobLock) -> bool {
    let mut has_outlasted = is_meant_to_outlast(job);
    // A container that has restarted has a new lease.
    while let Some(snapshot) = ledger.snapshot().or_log("read the ledger")
        && let Some(entry) = snapshot.of_attempt(&job.lease, &job.id)
    {
        let id = &entry.lease.id;
        if entry.liveness != Liveness::Dead {
            has_outlasted = true;
            while ledger.living(id).is_some() {
                thread::sleep(PAUSE);
            }
        } else if has_outlasted && snapshot.is_resting(id) {
            ledger.note_stops(&snapshot);
            thread::sleep(PAUSE);
        } else {
            break;
        }
    }
    wait_for_poststop(job, ledger, lock);
    has_outlasted
}

/// That hook tells what the container was refused, a moment after its process has gone.
fn wait_for_poststop(job: &Job, ledger: &Ledger, lock: &JobLock) {
    const TRIES: usize = 10;
    for _ in 0..TRIES {
        if lock.word_left().is_some() || !ledger.has_record(&job.lease) {
            return;
        }
        thread::sleep(PAUSE);
    }
}

fn is_meant_to_outlast(job: &Job) -> bool {
    let words = job.command();
    matches!(run_command::examine(&words), Ok(Work::Container(engine)) if engine.outlasts_client())
}

/// That of the container's last end. The job's environment says where its engine is.
pub fn exit_code(job: &Job, queue: &Queue, episode: &Episode) -> Option<u8> {
    episode.container.as_ref()?;
    let surroundings = queue.surroundings(&job.submission);
    let surroundings = surroundings.or_log("read the job's environment")?;
    let child = Child::spawn(|answer| {
        surroundings.take_env();
        for pause in PAUSES {
            thread::sleep(pause);
            if let Some(code) = exit_codes::since_start(episode, None).last() {
                return answer(code);
            }
        }
    });
    let mut child = child.or_log("ask for the container's exit code")?;
    child.receive(Instant::now() + TIMEOUT).ok()
}
