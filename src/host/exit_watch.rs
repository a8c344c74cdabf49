//! The exit code of a process that is not this one's child. Linux keeps that from release 6.15 on.

use super::background::shells_code;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// The code is there only once the process's parent has reaped it.
const LONGEST_WAIT_MS: u16 = 2000;

pub struct ExitWatch(OwnedFd);

impl ExitWatch {
    pub fn on(pid: u32) -> Option<Self> {
        let pidfd = pidfd_open(Pid::from_raw(pid.cast_signed())?, PidfdFlags::empty()).ok()?;
        let watch = Self(super::files::above_standard_streams(pidfd).ok()?);
        watch.info().is_some().then_some(watch)
    }

    /// For a process that has ended.
    pub fn code(&self) -> Option<u8> {
        let mut reaped = [PollFd::new(self.as_fd(), PollFlags::empty())];
        poll(&mut reaped, PollTimeout::from(LONGEST_WAIT_MS)).ok()?;
        let info = self.info()?;
        let has_code = info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0;
        has_code.then(|| shells_code(info.exit_code))
    }

    fn info(&self) -> Option<libc::pidfd_info> {
        // SAFETY: the struct has only numbers.
        let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
        info.mask = libc::PIDFD_INFO_EXIT.into();
        // SAFETY: the request's number holds the size of the struct that the kernel fills.
        let outcome =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) };
        (outcome == 0).then_some(info)
    }
}

impl AsFd for ExitWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
