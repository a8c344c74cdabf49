//! What `tfgpu run` tells the person who started it.

use crate::allocate::Reservation;
use crate::host::logging::{self, OrLog};
use crate::model::request::{Key, Request, Selector};
use crate::text::join;
use serde::{Deserialize, Serialize};
use std::io::{self, IsTerminal, PipeWriter, Write};

const LOST_CAP: &str = ", but the share is only advisory, because this host has no valid proof: ask the admin to run tfgpu doctor";
const ERASE_LINE: &str = "\r\x1b[K";

/// What a detached job tells the process that launched it.
#[derive(Serialize, Deserialize)]
pub struct News {
    pub text: String,
    /// A warning is shown even where there is no terminal.
    pub is_warning: bool,
}

pub enum Progress {
    /// Standard error is a terminal. One line there shows the position in the queue, until the wait ends.
    Terminal {
        shows_position: bool,
    },
    /// `tfgpu run --detach` is waiting for the first news, as one line of JSON.
    Launcher(PipeWriter),
    Silent,
}

impl Progress {
    pub fn on_terminal() -> Self {
        if !io::stderr().is_terminal() {
            return Self::Silent;
        }
        Self::Terminal {
            shows_position: false,
        }
    }

    pub fn queued(&mut self, position: usize) {
        let text = format!("number {position} in the queue");
        match self {
            Self::Terminal { shows_position } => {
                *shows_position = true;
                replace_line(&format!("tfgpu: {text} (Ctrl-C leaves it) "));
            }
            Self::Launcher(_) | Self::Silent => self.tell_launcher(&News {
                text,
                is_warning: false,
            }),
        }
    }

    pub fn wait_is_over(&self) {
        if let Self::Terminal {
            shows_position: true,
        } = self
        {
            replace_line("");
        }
    }

    /// A lost cap is a warning, because scripts rely on the cap too.
    pub fn granted(&mut self, reservation: &Reservation, request: &Request, has_lost_cap: bool) {
        let mut text = describe(reservation, request);
        if has_lost_cap {
            text += LOST_CAP;
        }
        if has_lost_cap || matches!(self, Self::Terminal { .. }) {
            logging::notice(&text);
        }
        self.tell_launcher(&News {
            text,
            is_warning: has_lost_cap,
        });
    }

    fn tell_launcher(&mut self, news: &News) {
        if let Self::Launcher(mut pipe) = std::mem::replace(self, Self::Silent) {
            pipe.write_all(format!("{}\n", serde_json::json!(news)).as_bytes())
                .or_log("report on a detached job");
        }
    }
}

fn replace_line(text: &str) {
    io::stderr()
        .write_all(format!("{ERASE_LINE}{text}").as_bytes())
        .or_log("write to the terminal");
}

fn describe(reservation: &Reservation, request: &Request) -> String {
    let id = &reservation.lease.id;
    if reservation.gpus.is_empty() {
        return format!("no GPU is available, so job {id:.8} runs on the CPU (--fallback cpu)");
    }
    let shares = reservation.gpus.iter().map(|granted| {
        let label = granted.gpu.label();
        if request.is_whole() {
            return format!("all of GPU {label}");
        }
        format!("{} of GPU {label}", granted.share)
    });
    let news = format!("granted {} to job {id:.8}", join(shares, ", "));

    let named: u32 = request.devices.iter().map(Selector::count).sum();
    if named > 1 && request.typed.get(Key::Count).is_none() {
        return format!("{news} (--devices lists choices; add --count {named} to get them all)");
    }
    news
}
