//! One host's readings as they come, and the commands that the screen runs there.

use crate::commands::hosts::words;
use crate::host::logging::OrLog;
use crate::host::remote::{self, Answer, Call, Host, Trouble};
use crate::model::gpu::GpuUuid;
use crate::model::lease::LeaseId;
use crate::state::status::Status;
use crate::text::{age, clip, plain};
use ratatui::crossterm::event::KeyEvent;
use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

const RETRY_AFTER: Duration = Duration::from_secs(10);
/// A reading may be this much later than its interval before the screen says so.
const LATENESS: Duration = Duration::from_secs(4);
/// Work may take minutes to save itself.
const LONGEST_STOP: Duration = Duration::from_secs(1800);
/// No plot is wider.
pub const MOST_SAMPLES: usize = 30;
const LOG_LINES: usize = 500;

pub enum News {
    Key(KeyEvent),
    Resized,
    Signal(i32),
    /// With the position of its feed.
    Reading(usize, Reading),
    Log(LeaseId, Vec<String>),
    Stopped(String),
}

pub enum Reading {
    Status(Box<Status>),
    Unusable(Trouble),
    Ended,
}

/// The parts of a GPU's time and of its memory that were in use.
#[derive(Clone, Copy)]
pub struct Sample {
    pub busy: Option<f64>,
    pub memory: Option<f64>,
}

enum Link {
    Down { retry_at: Instant },
    Up(Call),
}

pub struct Feed {
    pub host: Host,
    /// It is empty while the host is down, because old figures would pass for present ones.
    pub status: Status,
    /// The oldest first.
    pub samples: BTreeMap<GpuUuid, VecDeque<Sample>>,
    position: usize,
    interval: Duration,
    sender: Sender<News>,
    link: Link,
    trouble: Option<Trouble>,
    /// When the last reading came, or the first was asked for.
    heard_at: Instant,
    has_answered: bool,
}

impl Feed {
    pub fn new(position: usize, host: Host, interval: Duration, sender: Sender<News>) -> Self {
        Self {
            host,
            status: Status::default(),
            samples: BTreeMap::new(),
            position,
            interval,
            sender,
            link: Link::Down {
                retry_at: Instant::now(),
            },
            trouble: None,
            heard_at: Instant::now(),
            has_answered: false,
        }
    }

    /// Starts the process that reads the host, at first and after it has failed.
    pub fn keep_running(&mut self) {
        if !matches!(self.link, Link::Down { retry_at } if retry_at <= Instant::now()) {
            return;
        }
        let watch = format!(
            "status --json --watch {}ms",
            self.interval.as_millis().max(1)
        );
        let (call, mut output) = match self.host.call(&words(&watch)) {
            Ok(started) => started,
            Err(trouble) => return self.take(Reading::Unusable(trouble)),
        };
        self.link = Link::Up(call);
        let position = self.position;
        let sender = self.sender.clone();
        thread::spawn(move || {
            let last = loop {
                match output.next_line() {
                    Ok(Some(status)) => sender
                        .send(News::Reading(position, Reading::Status(status)))
                        .or_log("pass a reading on"),
                    Ok(None) => break Reading::Ended,
                    Err(trouble) => break Reading::Unusable(trouble),
                };
            };
            sender
                .send(News::Reading(position, last))
                .or_log("pass a reading on");
        });
    }

    pub fn take(&mut self, reading: Reading) {
        let trouble = match reading {
            Reading::Status(status) => return self.take_status(*status),
            Reading::Unusable(trouble) => Some(trouble),
            Reading::Ended => None,
        };
        let retry_at = Instant::now() + RETRY_AFTER;
        let remarks = match std::mem::replace(&mut self.link, Link::Down { retry_at }) {
            Link::Up(call) => call.finish(),
            Link::Down { .. } => Vec::new(),
        };
        self.trouble = Some(trouble.unwrap_or_else(|| remote::why_silent(&remarks)));
        self.status = Status::default();
    }

    fn take_status(&mut self, status: Status) {
        let mut earlier = std::mem::take(&mut self.samples);
        for gpu in &status.gpus {
            let mut samples = earlier.remove(&gpu.uuid).unwrap_or_default();
            samples.drain(..samples.len().saturating_sub(MOST_SAMPLES - 1));
            samples.push_back(Sample {
                busy: gpu
                    .utilization_percent
                    .map(|percent| f64::from(percent) / 100.0),
                memory: (!gpu.is_unopened).then(|| gpu.used_bytes.over(gpu.capacity_bytes)),
            });
            self.samples.insert(gpu.uuid.clone(), samples);
        }
        self.status = status;
        self.trouble = None;
        self.heard_at = Instant::now();
        self.has_answered = true;
    }

    /// Why the figures are missing or old, if they are.
    pub fn problem(&self) -> Option<String> {
        let silence = self.heard_at.elapsed();
        if let Some(trouble) = &self.trouble {
            return Some(trouble.clone());
        }
        if !self.has_answered {
            return Some(format!("no answer yet, after {}", age(silence.as_secs())));
        }
        if silence > self.interval + LATENESS {
            return Some(format!(
                "no answer for {}, so these figures are old",
                age(silence.as_secs())
            ));
        }
        let error = self.status.error.as_ref()?;
        Some(format!("the GPUs cannot be read: {error}"))
    }

    pub fn fetch_log(&self, id: &LeaseId) {
        let shown = id.clone();
        self.run_on(
            &format!("logs --tail {LOG_LINES}"),
            id,
            remote::PATIENCE,
            move |lines| News::Log(shown, lines),
        );
    }

    pub fn stop(&self, id: &LeaseId) {
        self.run_on("stop", id, LONGEST_STOP, |lines| {
            News::Stopped(lines.join(" "))
        });
    }

    fn run_on(
        &self,
        command: &str,
        id: &LeaseId,
        patience: Duration,
        news: impl FnOnce(Vec<String>) -> News + Send + 'static,
    ) {
        let host = self.host.clone();
        let sender = self.sender.clone();
        // The host may have sent anything as an ID, and it would reach a shell.
        let line = LeaseId::parse(id.as_str()).map(|id| words(&format!("{command} {id}")));
        thread::spawn(move || {
            let lines = match line {
                Some(line) => lines_of(host.ask(&line, patience)),
                None => vec!["Its ID is not valid.".into()],
            };
            sender.send(news(lines)).or_log("pass an answer on");
        });
    }
}

fn lines_of(answer: Answer<Vec<u8>>) -> Vec<String> {
    const MOST_CHARS: usize = 1000;
    let output = answer.outcome.unwrap_or_else(String::into_bytes);
    // A progress bar writes one line again and again, and only its last state counts.
    let last_state = |line: &str| {
        let last = line
            .rsplit('\r')
            .find(|part| !part.is_empty())
            .unwrap_or_default();
        let uncoloured = anstream::adapter::strip_str(last).to_string();
        plain(&clip(&uncoloured.replace('\t', "    "), MOST_CHARS))
    };
    let text = String::from_utf8_lossy(&output);
    text.lines()
        .take(2 * LOG_LINES)
        .map(last_state)
        .chain(answer.remarks)
        .collect()
}
