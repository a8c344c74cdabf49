//! Wakes a runner when a record leaves the ledger or changes, and when its queue's log grows.

use super::Ledger;
use super::bell::timeout;
use super::jobs::Queue;
use crate::host::logging::OrLog;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use std::os::fd::AsFd;
use std::time::Duration;

/// A user can run out of inotify's instances. The runner then only wakes when its sleep is over.
pub struct Alarm(Option<Inotify>);

impl Alarm {
    pub fn set(ledger: &Ledger, queue: &Queue) -> Self {
        let set = || {
            let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
            inotify.add_watch(
                &ledger.dir,
                AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MOVED_TO,
            )?;
            inotify.add_watch(&queue.dir, AddWatchFlags::IN_CLOSE_WRITE)?;
            nix::Result::Ok(inotify)
        };
        Self(set().or_log("watch the ledger and the queue"))
    }

    pub fn sleep(&self, limit: Duration) {
        let files = self.0.iter().map(AsFd::as_fd);
        let mut events = Vec::from_iter(files.map(|file| PollFd::new(file, PollFlags::POLLIN)));
        poll(&mut events, timeout(limit)).or_log("sleep");
        if let Some(inotify) = &self.0 {
            while inotify.read_events().is_ok() {}
        }
    }
}
