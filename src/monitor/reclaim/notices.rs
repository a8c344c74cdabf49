//! Tells of warnings and stops: in syslog, on the owner's terminals, and to the admin's program.

use crate::host::config::Config;
use crate::host::logging::{self, OrLog};
use crate::host::{clock, terminals, users};
use crate::model::lease::{Lease, LeaseId, MAX_NAME};
use crate::model::reclaim::{Cause, Warning};
use crate::text::{clip, join, span};
use serde::Serialize;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const NOTIFY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Warning,
    Stop,
    Shrink,
}

/// What `reclaim.notify` reads. It is far smaller than a pipe's buffer, so writing it never blocks.
#[derive(Serialize)]
struct Notice<'a> {
    event: Event,
    reason: Cause,
    id: &'a LeaseId,
    user: String,
    uid: u32,
    name: String,
    stop_in_seconds: Option<u64>,
    message: String,
}

#[derive(Default)]
pub struct Notices {
    /// Each run of the admin's program, and when it began.
    running: Vec<(Child, Instant)>,
}

impl Notices {
    pub fn warn(&mut self, lease: &Lease, warning: &Warning, config: &Config) {
        let left = warning.time_left(clock::uptime_micros());
        let threat = match left {
            Some(left) => format!(
                "it will be stopped in {}, because {}",
                span(left),
                warning.reason
            ),
            None => warning.reason.clone(),
        };
        log(&format!("warned {}: {threat}", lease.in_syslog()), config);
        let mut notice = Notice::new(Event::Warning, lease, warning);
        notice.stop_in_seconds = left.map(|left| left.as_secs());
        notice.message += &format!(": {threat}. {}", advice(lease, warning, config));
        self.send(&notice, config);
    }

    pub fn stopped(&mut self, lease: &Lease, warning: &Warning, config: &Config) {
        let reason = &warning.reason;
        log(
            &format!("stopped {}, because {reason}", lease.in_syslog()),
            config,
        );
        let mut notice = Notice::new(Event::Stop, lease, warning);
        notice.message += &format!(" was stopped, because {reason}.");
        self.send(&notice, config);
    }

    pub fn shrunk(&mut self, before: &Lease, after: &Lease, warning: &Warning, config: &Config) {
        let sizes = |lease: &Lease| join(lease.gpus.iter().map(|gpu| gpu.share), ", ");
        let news = format!(
            "from {} to {}, because {}",
            sizes(before),
            sizes(after),
            warning.reason
        );
        log(&format!("shrank {} {news}", before.in_syslog()), config);
        let way_back = if after.grows_by_itself() {
            "It will grow back as it needs, if there is room that no job is waiting for.".into()
        } else {
            format!(
                "To grow it again, run tfgpu change {:.8} --memory SIZE.",
                before.id
            )
        };
        let mut notice = Notice::new(Event::Shrink, before, warning);
        notice.message += &format!(" was shrunk {news}. {way_back}");
        self.send(&notice, config);
    }

    fn send(&mut self, notice: &Notice, config: &Config) {
        if config.reclaim.terminals {
            terminals::tell(notice.uid, &notice.message);
        }
        let Some(program) = &config.reclaim.notify else {
            return;
        };
        match start(program, notice) {
            Ok(child) => self.running.push((child, Instant::now())),
            Err(error) => {
                logging::notice(format_args!("cannot run {} ({error})", program.display()))
            }
        }
    }

    /// Reaps the runs that have ended, and kills those that have taken too long.
    pub fn collect(&mut self) {
        self.running.retain_mut(|(child, began)| {
            if began.elapsed() > NOTIFY_TIMEOUT {
                child.kill().or_log("kill the notify program");
            }
            match child.try_wait() {
                Ok(None) => return true,
                Ok(Some(status)) if !status.success() => {
                    logging::notice(format_args!("the reclaim.notify program failed ({status})"));
                }
                Ok(Some(_)) | Err(_) => {}
            }
            false
        });
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }
}

impl<'a> Notice<'a> {
    /// The notice's message only names the lease so far.
    fn new(event: Event, lease: &'a Lease, warning: &Warning) -> Self {
        let user = users::name(lease.uid);
        Self {
            event,
            reason: warning.cause,
            id: &lease.id,
            uid: lease.uid,
            name: clip(&lease.name, MAX_NAME),
            stop_in_seconds: None,
            message: format!("{:.8} ({})", lease.id, lease.label(&user)),
            user,
        }
    }
}

fn advice(lease: &Lease, warning: &Warning, config: &Config) -> String {
    let id = &lease.id;
    let has_most = match (lease.time_limit(), config.max_time_of(lease.uid)) {
        (Some(own), Some(most)) => own >= most,
        (own, _) => own.is_none(),
    };
    match warning.cause {
        Cause::TimeLimit if has_most || !lease.passed.is_empty() => "Save your work.".into(),
        Cause::TimeLimit => format!("Save your work, or run tfgpu extend {id:.8} TIME."),
        Cause::Idle => "To keep it, compute on its GPU for a few seconds.".into(),
        Cause::Outside if lease.container.is_some() => "Start it with --annotation tfgpu.memory=SIZE, so that it gets a share.".into(),
        Cause::Outside => "Start it with tfgpu run --up-to all -- COMMAND, so that it gets a share. \
             If other people need no such command, make your shell add to LD_LIBRARY_PATH, and not replace it.".into(),
        Cause::OverShare => "Free some memory, or start it again with a larger share.".into(),
    }
}

/// If syslog is off, the line goes to the monitor's own log.
pub fn log(line: &str, config: &Config) {
    match &config.syslog {
        Some(socket) => logging::syslog(Some(socket), line),
        None => logging::notice(line),
    }
}

fn start(program: &Path, notice: &Notice) -> io::Result<Child> {
    // The input is written first, so that a program which never reads it cannot cause SIGPIPE.
    let (reader, mut writer) = io::pipe()?;
    serde_json::to_writer(&mut writer, notice)?;
    writer.write_all(b"\n")?;
    drop(writer);
    Command::new(program).stdin(Stdio::from(reader)).spawn()
}
