//! Pseudo-terminals.

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

/// Both ends close on `exec`. Those of `openpty` do not, so they would leak into the children of
/// other tests, and some of those tests compare their children's descriptors.
pub struct Terminal(PtyMaster);

impl Terminal {
    pub fn open() -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        Self(master)
    }

    /// The terminal's node, such as `/dev/pts/3`.
    pub fn path(&self) -> String {
        ptsname_r(&self.0).unwrap()
    }

    /// The end that a program writes to.
    pub fn writer(&self) -> File {
        let mut options = File::options();
        options.write(true).custom_flags(OFlag::O_NOCTTY.bits());
        options.open(self.path()).unwrap()
    }

    pub fn type_in(&mut self, keys: &str) {
        self.0.write_all(keys.as_bytes()).unwrap();
    }

    /// The start of what has been written to the terminal.
    pub fn shown(&mut self) -> String {
        let mut bytes = [0; 4096];
        let length = self.0.read(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..length]).into_owned()
    }
}
