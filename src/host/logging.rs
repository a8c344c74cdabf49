//! Syslog, and the debug log.
//!
//! `TFGPU_LOG=debug` sends the debug log to standard error. Hooks have no env and nobody sees their
//! standard error, so the config file can send it to syslog too.

use crate::model::units;
use crate::text;
use log::{LevelFilter, Metadata, Record, debug};
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use strum::{IntoStaticStr, VariantArray};

const LEVEL_VARIABLE: &str = "TFGPU_LOG";

/// Syslog's priorities, in the facility "user".
const USER_INFO: u8 = 14;
const USER_DEBUG: u8 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum LogLevel {
    Off,
    Debug,
}

struct DebugLog {
    to_stderr: bool,
    syslog_socket: OnceLock<PathBuf>,
}

static DEBUG_LOG: OnceLock<DebugLog> = OnceLock::new();

/// Starts the debug log if the env asks for it. Each program calls this first.
pub fn start() {
    let level = std::env::var(LEVEL_VARIABLE).unwrap_or_default();
    let logger = DEBUG_LOG.get_or_init(|| DebugLog {
        to_stderr: units::choice(&level) == Ok(LogLevel::Debug),
        syslog_socket: OnceLock::new(),
    });
    if log::set_logger(logger).is_ok() && logger.to_stderr {
        log::set_max_level(LevelFilter::Debug);
    }
}

/// Sends the debug log to this syslog socket from now on.
pub fn debug_to_syslog(socket: Option<&Path>) {
    if let (Some(socket), Some(logger)) = (socket, DEBUG_LOG.get()) {
        logger.syslog_socket.get_or_init(|| socket.to_owned());
        log::set_max_level(LevelFilter::Debug);
    }
}

impl log::Log for DebugLog {
    /// Libraries log through the same crate, and the Kubernetes client's lines could hold secrets.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let line = format!("debug: {}", record.args());
        if self.to_stderr {
            notice(&line);
        }
        if let Some(socket) = self.syslog_socket.get() {
            // A failure of the log itself has nowhere to go.
            drop(send(socket, USER_DEBUG, &line));
        }
    }

    fn flush(&self) {}
}

/// For a failure that does not stop the work.
pub trait OrLog<T> {
    /// Returns the value, or notes in the debug log what could not be done.
    fn or_log(self, doing: impl Display) -> Option<T>;
}

impl<T, E: Display> OrLog<T> for Result<T, E> {
    fn or_log(self, doing: impl Display) -> Option<T> {
        self.inspect_err(|error| debug!("cannot {doing}: {error}"))
            .ok()
    }
}

/// Writes one line of news on standard error, which is a service's log.
pub fn notice(line: impl Display) {
    stderr(format_args!("tfgpu: {}", text::plain(&line.to_string())));
}

/// Writes text that is already safe for a terminal, in one piece.
pub fn stderr(text: impl Display) {
    // A failure of standard error has nowhere to go.
    drop(io::stderr().write_all(format!("{text}\n").as_bytes()));
}

pub fn syslog(socket: Option<&Path>, line: &str) {
    debug!("{line}");
    if let Some(socket) = socket {
        send(socket, USER_INFO, line).or_log("write to syslog");
    }
}

/// Sending never blocks, because a start must not wait for a logger.
fn send(socket: &Path, priority: u8, line: &str) -> io::Result<usize> {
    let pid = std::process::id();
    let message = format!("<{priority}>tfgpu[{pid}]: {}", text::plain(line));
    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    sender.send_to(message.as_bytes(), socket)
}
