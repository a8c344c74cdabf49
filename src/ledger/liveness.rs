//! Whether a lease's work is still going on.

use crate::host::clock;
use crate::host::process::{self, RunState, Sighting};
use crate::host::users::Identity;
use crate::model::lease::{ID_VARIABLE, Lease};
use crate::model::snapshot::Liveness;

/// Judges a lease by what the process `me` can see of its work.
pub fn of(lease: &Lease, me: &Identity) -> Liveness {
    if is_from_earlier_boot(lease, me) || has_expired(lease) {
        return Liveness::Dead;
    }
    let Some(followed) = lease.process() else {
        return Liveness::Unseen;
    };
    if lease.pid_namespace != me.pid_namespace {
        return Liveness::Unseen;
    }
    match process::sight(followed.pid) {
        Sighting::Hidden => Liveness::Unseen,
        Sighting::Gone => after_exit(lease, followed.pid),
        // The PID now belongs to another process.
        Sighting::Seen(stat) if !followed.started_at(stat.start_time) => Liveness::Dead,
        Sighting::Seen(stat) => match stat.state {
            RunState::Running => Liveness::Running,
            RunState::Stopped => Liveness::Stopped,
            RunState::Ended => after_exit(lease, followed.pid),
        },
    }
}

fn is_from_earlier_boot(lease: &Lease, me: &Identity) -> bool {
    let both_known = !lease.boot_id.is_empty() && !me.boot_id.is_empty();
    both_known && lease.boot_id != me.boot_id
}

fn has_expired(lease: &Lease) -> bool {
    lease
        .expires
        .is_some_and(|end| clock::uptime_micros() >= end)
}

/// A job lasts as long as what it left running in the background.
fn after_exit(lease: &Lease, pid: u32) -> Liveness {
    if lease.job && process::group_has_env(pid, ID_VARIABLE, lease.id.as_str()) {
        return Liveness::Running;
    }
    Liveness::Dead
}
