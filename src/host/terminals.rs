//! Writes to a user's terminals, as `wall` does.

use super::files;
use super::logging::OrLog;
use crate::text::plain;
use nix::fcntl::OFlag;
use std::fs::{DirEntry, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

pub fn tell(uid: u32, line: &str) {
    let mut terminals = files::list(Path::new("/dev/pts"));
    terminals.retain(|node| is_numbered(node, ""));
    // A console at which nobody has logged in is root's.
    if uid != 0 {
        let consoles = files::list(Path::new("/dev")).into_iter();
        terminals.extend(consoles.filter(|node| is_numbered(node, "tty")));
    }
    for terminal in terminals {
        if terminal.metadata().is_ok_and(|found| found.uid() == uid) {
            let path = terminal.path();
            write(&path, line).or_log(format_args!("write to {}", path.display()));
        }
    }
}

fn is_numbered(node: &DirEntry, prefix: &str) -> bool {
    let name = node.file_name().to_string_lossy().into_owned();
    name.strip_prefix(prefix)
        .is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Writing never blocks, because a terminal can be paused for ever with Ctrl-S.
fn write(terminal: &Path, line: &str) -> io::Result<()> {
    let flags = OFlag::O_NOCTTY | OFlag::O_NONBLOCK;
    let mut options = File::options();
    options.write(true).custom_flags(flags.bits());
    let message = format!("\r\ntfgpu: {}\r\n", plain(line));
    options.open(terminal)?.write_all(message.as_bytes())
}
