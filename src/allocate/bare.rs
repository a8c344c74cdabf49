//! The lease of a bare program: one that a login session has started, and that asks only as CUDA starts.
//!
//! It is an ordinary job's lease. The other ranks of the program's command join it by taking its mark.

use super::outcome::{self, Refused};
use super::{Allocator, Applicant, Reservation, confinement, stranger};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::{job_processes, launchers, process};
use crate::ledger::{Ledger, Lock};
use crate::model::holder::Holder;
use crate::model::job::name;
use crate::model::lease::{Bare, Lease, ProcessId, State};
use crate::model::request::{Key, Request, Settings, visible};
use crate::state::reader::Reader;
use crate::text::join;
use std::ffi::OsString;
use std::os::unix::process::parent_id;
use std::path::Path;

/// This process's parent.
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

/// A lease that the program uses, with the UUIDs of the GPUs that it is to see.
pub struct Seat {
    pub lease: Lease,
    pub uuids: Vec<String>,
}

pub enum Holding {
    /// The program has joined the lease of its command, or of the work that has started it.
    Joined(Box<Seat>),
    Granted(Box<Seat>, Box<Reservation>),
    /// It could use only GPUs on which the library is not proved.
    Unserved,
}

impl<'a> Program<'a> {
    pub fn new(config: &'a Config, request: Request, choice: Option<String>) -> Result<Self> {
        let find = |pid| {
            process::identify(pid).ok_or_else(|| Error::host("cannot find the program in /proc"))
        };
        let process = find(parent_id())?;
        let command = find(launchers::of_parent(process.pid))?;
        let words = process::arguments(command.pid).unwrap_or_default();
        let mut program = Self {
            config,
            process,
            command,
            request,
            choice,
            name: name::by_default(&Vec::from_iter(words.iter().map(OsString::from))),
            words,
        };
        program.keep_to_ranks_choice()?;
        Ok(program)
    }

    /// Some launchers give each rank its own GPU to choose from. The count is then the whole command's.
    fn keep_to_ranks_choice(&mut self) -> Result<()> {
        let chosen = self
            .choice
            .as_deref()
            .map(|choice| visible::entries(choice).len());
        if let Some(chosen) =
            chosen.filter(|chosen| self.command != self.process && *chosen < self.request.count)
        {
            let mut fewer = Settings::default();
            fewer.add(Key::Count, &chosen.to_string())?;
            self.request = self.request.changed(&fewer);
        }
        Ok(())
    }

    /// Whether the command is a notebook's kernel.
    pub fn is_kernel(&self) -> bool {
        self.words.iter().any(|word| word == "ipykernel_launcher")
    }

    /// How many GPUs it has, or will get.
    pub fn count(&self) -> Result<usize> {
        Ok(self
            .find_seat()?
            .map_or(self.request.count, |seat| seat.uuids.len()))
    }

    pub fn hold(&self) -> Result<Holding> {
        // The ranks of one command ask at the same moment, and only the first may take a lease.
        let commands_folder = format!("/proc/{}", self.command.pid);
        let _one_at_a_time = Lock::take(Path::new(&commands_folder), self.config.longest_resize())?;
        if let Some(seat) = self.find_seat()?
            && stranger::join(&seat.lease, self.process)?
        {
            return Ok(Holding::Joined(seat.into()));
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
        applicant.draft.bare = Some(Bare {
            command: self.command,
            choice: self.choice.clone(),
        });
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
        let started = stranger::start(&allocator, state, applicant, self.process)?;
        let lease = started.reservation.lease.clone();
        let (uuids, _) = started.edits.env.gpus().unwrap_or_default();
        let seat = Seat {
            lease,
            uuids: each_of(uuids),
        };
        Ok(Holding::Granted(seat.into(), started.reservation.into()))
    }

    /// A lease whose mark it has comes first, and then the newest.
    fn find_seat(&self) -> Result<Option<Seat>> {
        let living = Ledger::of(self.config).snapshot()?.living;
        let own = living
            .into_iter()
            .filter(|entry| entry.own)
            .map(|entry| entry.lease);
        let seats = own
            .filter(|lease| self.may_join(lease))
            .filter_map(|lease| {
                let uuids = self.gpus_in(&lease)?;
                Some(Seat { lease, uuids })
            });
        Ok(seats.max_by_key(|seat| (self.has_mark_of(&seat.lease), seat.lease.since)))
    }

    fn may_join(&self, lease: &Lease) -> bool {
        if lease.holder() != Holder::Job || lease.state != State::Bound {
            return false;
        }
        let Some(bare) = &lease.bare else {
            return job_processes::is_work(lease, self.process);
        };
        let is_same_command = [self.command, self.process].contains(&bare.command);
        // A kernel is a command of its own, even if its server has started CUDA.
        let is_offspring = || !self.is_kernel() && job_processes::is_work(lease, self.process);
        lease.request == self.request.lease_record() && (is_same_command || is_offspring())
    }

    /// `None` if it has chosen other GPUs than the lease's.
    fn gpus_in(&self, lease: &Lease) -> Option<Vec<String>> {
        let env = Ledger::of(self.config).env_of(&lease.id).ok()?;
        let (uuids, spellings) = env.gpus()?;
        if lease
            .bare
            .as_ref()
            .is_some_and(|bare| bare.choice == self.choice)
        {
            return Some(each_of(uuids));
        }
        // Only what has been started from inside the lease can know its GPUs' numbers.
        if !self.has_mark_of(lease) {
            return None;
        }
        let Some(choice) = &self.choice else {
            return Some(each_of(uuids));
        };
        let chosen = visible::own_gpus(&join(visible::entries(choice), ","), uuids, spellings)?;
        Some(chosen.into_iter().map(|(uuid, _)| uuid.into()).collect())
    }

    fn has_mark_of(&self, lease: &Lease) -> bool {
        stranger::has_mark_of(lease, self.process)
    }
}

fn each_of(list: &str) -> Vec<String> {
    list.split_terminator(',').map(String::from).collect()
}
