//! The lease of a bare program: one that a login session has started, and that asks only as CUDA starts.
//!
//! It is an ordinary job's lease. Its first process is the program, or the launcher whose rank that is.

use super::outcome::{self, Refused};
use super::{Allocator, Applicant, Reservation, confinement, keeper};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::{job_processes, launchers, mark, process};
use crate::ledger::{Ledger, Lock};
use crate::model::holder::Holder;
use crate::model::job::name;
use crate::model::lease::{Lease, MAX_NAME, ProcessId, State};
use crate::model::request::{Request, visible};
use crate::state::reader::Reader;
use crate::text::clip;
use std::ffi::OsString;
use std::path::Path;

pub struct Program<'a> {
    config: &'a Config,
    process: ProcessId,
    /// The program's launcher, or else the program.
    command: ProcessId,
    /// The command line of that.
    pub words: Vec<String>,
    pub request: Request,
    /// Its `CUDA_VISIBLE_DEVICES`.
    choice: Option<String>,
    pub name: String,
}

pub enum Holding {
    /// The program has joined the lease of its command, or of the work that has started it.
    Joined(Lease),
    Granted(Reservation),
    /// It could use only GPUs on which the library is not proved.
    Unserved,
}

impl<'a> Program<'a> {
    pub fn new(
        config: &'a Config,
        pid: u32,
        request: Request,
        choice: Option<String>,
    ) -> Result<Self> {
        let find = |pid| {
            process::identify(pid).ok_or_else(|| Error::host("cannot find the program in /proc"))
        };
        let command = find(launchers::of(pid))?;
        let words = process::arguments(command.pid).unwrap_or_default();
        Ok(Self {
            config,
            process: find(pid)?,
            command,
            request,
            choice,
            name: name::by_default(&Vec::from_iter(words.iter().map(OsString::from))),
            words,
        })
    }

    /// How many GPUs it has, or will get.
    pub fn count(&self) -> Result<usize> {
        Ok(match self.held()? {
            Some(lease) => self.gpus_in(&lease).map_or(0, |gpus| gpus.len()),
            None => self.request.count,
        })
    }

    pub fn hold(&self) -> Result<Holding> {
        // The ranks of one command ask at the same moment, and only the first may take a lease.
        let commands_folder = format!("/proc/{}", self.command.pid);
        let _one_at_a_time = Lock::take(Path::new(&commands_folder), self.config.longest_resize())?;
        if let Some(lease) = self.held()? {
            self.mark_for(&lease)?;
            return Ok(Holding::Joined(lease));
        }
        let refused = Refused {
            request: Some(&self.request),
            ..Refused::new(&self.name)
        };
        self.take()
            .inspect_err(|error| outcome::log_refusal(self.config, &refused, error))
    }

    fn take(&self) -> Result<Holding> {
        let allocator = Allocator::new(Reader::new(self.config)?)?;
        let mut applicant = Applicant::job(self.config, &self.request, &self.name)?;
        applicant.draft.follow(self.command);
        applicant.draft.bare = Some(self.recorded_choice());
        let state = allocator.read_host(&applicant)?;
        if let Some(choice) = &self.choice {
            applicant.confine(&confinement(choice, &self.request, &state.inventory)?);
        }
        let allowed = state
            .inventory
            .gpus
            .iter()
            .filter(|gpu| applicant.request.allows(gpu));
        let (served, unserved): (Vec<_>, Vec<_>) = allowed.partition(|gpu| gpu.serves_sessions);
        if !unserved.is_empty() {
            if served.is_empty() {
                return Ok(Holding::Unserved);
            }
            let uuids = Vec::from_iter(served.iter().map(|gpu| gpu.uuid.clone()));
            applicant.request = applicant.request.pinned(&uuids);
        }
        let reservation = allocator.start_from(state, applicant)?.reservation;
        keeper::start(
            &allocator.reader.ledger,
            &reservation.lease.id,
            self.command.pid,
        )?;
        self.mark_for(&reservation.lease)?;
        outcome::log_grant(self.config, &reservation);
        Ok(Holding::Granted(reservation))
    }

    fn mark_for(&self, lease: &Lease) -> Result<()> {
        let Some(number) = lease.mark else {
            return Ok(());
        };
        mark::give(self.process.pid, number)
            .map_err(std::io::Error::from)
            .context("mark the program")
    }

    /// The lease that it is to share. One whose mark it has comes first, and then the newest.
    fn held(&self) -> Result<Option<Lease>> {
        let living = Ledger::of(self.config).snapshot()?.living;
        let own = living
            .into_iter()
            .filter(|entry| entry.own)
            .map(|entry| entry.lease);
        let around = own.filter(|lease| {
            lease.holder() == Holder::Job
                && lease.state == State::Bound
                && (lease.process() == Some(self.command)
                    || job_processes::is_work(lease, self.process))
        });
        let suitable = around.filter(|lease| self.gpus_in(lease).is_some());
        Ok(suitable.max_by_key(|lease| (self.has_mark_of(lease), lease.since)))
    }

    /// The UUIDs that it gets of this lease. `None` if it asks for something else, and so needs its own.
    pub fn gpus_in(&self, lease: &Lease) -> Option<Vec<String>> {
        if lease.bare.is_some() && lease.request != self.request.lease_record() {
            return None;
        }
        let env = Ledger::of(self.config).env_of(&lease.id).ok()?;
        let (uuids, spellings) = env.gpus()?;
        let choice = match &self.choice {
            _ if lease.bare == Some(self.recorded_choice()) => None,
            // A launcher that has started CUDA itself numbers the GPUs as it has seen them.
            choice if self.has_mark_of(lease) => choice.as_deref(),
            _ => return None,
        };
        match choice {
            Some(choice) => {
                let own = visible::own_gpus(choice, uuids, spellings)?;
                Some(own.into_iter().map(|(uuid, _)| uuid.into()).collect())
            }
            None => Some(uuids.split_terminator(',').map(String::from).collect()),
        }
    }

    fn has_mark_of(&self, lease: &Lease) -> bool {
        lease.mark.is_some() && mark::of(self.process.pid) == lease.mark
    }

    fn recorded_choice(&self) -> String {
        clip(self.choice.as_deref().unwrap_or("all"), MAX_NAME)
    }
}
