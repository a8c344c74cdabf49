//! The last step of any job's start, in which its process becomes its command.

use super::env;
use crate::allocate::{Reservation, Started};
use crate::engines::run_command::RunCommand;
use crate::host::config::Config;
use crate::host::{logging, programs, users};
use crate::ledger::Ledger;
use crate::model::driver::SMI;
use crate::model::gpu::Gpu;
use crate::model::request::{Key, Request, Selector};
use crate::model::rules::Enforce;
use crate::nvidia::cap_library;
use crate::text::{excerpt, join};
use nix::errno::Errno;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::Path;

const LOST_CAP: &str = ", but the share is only advisory, because this host has no valid proof: ask the admin to run tfgpu doctor";

/// A command line that has been examined.
pub struct Command<'a> {
    pub config: &'a Config,
    pub words: &'a [OsString],
    /// `None` for a command that runs on the host.
    pub engine: Option<RunCommand<'a>>,
    pub request: Request,
}

/// What its user is told of a job that has got its room.
#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub text: String,
    /// A warning is shown even where there is no terminal, because scripts rely on the cap too.
    pub is_warning: bool,
}

impl Command<'_> {
    /// Returns only if the command cannot be run, and then with a shell's exit code for that.
    pub fn exec(&self, started: &Started) -> u8 {
        let lease = &started.reservation.lease;
        let Err(cause) = match &self.engine {
            Some(engine) => {
                let owner = users::name(lease.uid);
                let mut words = engine.handing_over(&self.request, &lease.id, &owner);
                if lease.submitted.is_some() {
                    engine.add_default_variable(&mut words, &format!("{}=1", env::UNBUFFERED));
                }
                programs::exec(&words, Some(&env::for_engine()))
            }
            None => {
                let words = self.with_own_smi(&started.reservation);
                programs::exec(&words, Some(&env::edited(&started.edits.env, self.config)))
            }
        };
        cannot_run(self.words[0].as_ref(), cause)
    }

    /// The program is looked for on the caller's `PATH`, which lacks the job's own `nvidia-smi`.
    fn with_own_smi(&self, reservation: &Reservation) -> Vec<OsString> {
        let mut words = self.words.to_vec();
        let own_smi = Ledger::of(self.config)
            .folder(&reservation.lease.id)
            .join(SMI);
        if own_smi.file_name() == Some(&words[0]) && own_smi.exists() {
            words[0] = own_smi.into();
        }
        words
    }

    pub fn grant(&self, reservation: &Reservation) -> Grant {
        let is_warning = self.has_lost_its_cap(reservation);
        let mut text = describe(reservation, &self.request);
        if is_warning {
            text += LOST_CAP;
        }
        Grant { text, is_warning }
    }

    /// Whether the share is advisory only because the host no longer has a proof.
    fn has_lost_its_cap(&self, reservation: &Reservation) -> bool {
        let is_container = self.engine.is_some();
        let lacks_cap = |gpu: &Gpu| {
            gpu.mig.is_none() && !gpu.library_ready && !(is_container && gpu.hard_limit_ready)
        };
        !self.request.is_whole()
            && self.request.cap
            && self.config.enforce != Enforce::Off
            && reservation
                .gpus
                .iter()
                .any(|granted| lacks_cap(&granted.gpu))
            && cap_library::was_ever_tested(self.config)
    }
}

pub fn describe(reservation: &Reservation, request: &Request) -> String {
    let id = &reservation.lease.id;
    if reservation.gpus.is_empty() {
        return format!("no GPU is available, so job {id:.8} runs on the CPU (--fallback cpu)");
    }
    let shares = reservation.gpus.iter().map(|granted| {
        let label = granted.gpu.label();
        if request.is_whole() {
            return format!("all of GPU {label}");
        }
        match request.range_on(granted.gpu.capacity) {
            Some(range) => format!("{} to {} of GPU {label}", range.floor, range.ceiling),
            None => format!("{} of GPU {label}", granted.share),
        }
    });
    let news = format!("granted {} to job {id:.8}", join(shares, ", "));

    let named: u32 = request.devices.iter().map(Selector::count).sum();
    if named > 1 && request.typed.get(Key::Count).is_none() {
        return format!("{news} (--devices lists choices; add --count {named} to get them all)");
    }
    news
}

/// Says so, and returns the code with which a shell would exit.
pub fn cannot_run(program: &Path, cause: Errno) -> u8 {
    const CANNOT_RUN: u8 = 126;
    const NOT_FOUND: u8 = 127;
    let program = excerpt(&program.to_string_lossy());
    logging::notice(format_args!("cannot run {program}: {}", cause.desc()));
    match cause {
        Errno::ENOENT => NOT_FOUND,
        _ => CANNOT_RUN,
    }
}
