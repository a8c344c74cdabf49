//! The order of each operation on a lease. A start is `Allocator::read` and then `Allocator::take`.

mod applicant;
pub mod bare;
pub mod bind;
pub mod container;
pub mod explain;
pub mod keeper;
pub mod lookup;
pub mod outcome;
pub mod owner;
mod particulars;
pub mod promote;
pub mod release;
mod reservation;
pub mod resize;
pub mod slurm;
mod start_deadline;
pub mod stop;
mod stranger;
mod submitted;
pub mod time_limit;
pub mod unannotated;
mod wait;
mod workload;

pub use applicant::{Applicant, confinement};
pub use reservation::Reservation;
pub use submitted::Prospect;
pub use wait::{Obstacles, Terms, change, check_limits, reach, turn};

use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::mark;

use crate::model::holder::Holder;
use crate::model::state::HostState;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::placement::{Decision, Occupancy, Patience, Placement, Standing, decide};
use crate::state::reader::{self, Reader};
use crate::workload::Edits;
use resize::{give_back, sizer};
use std::thread;
use std::time::Duration;
use workload::{Workload, WorkloadFacts};

/// How long the memory of an ended job is given to leave NVML's figures.
const SETTLING_TIME: Duration = Duration::from_millis(250);

pub struct Allocator<'a> {
    pub reader: Reader<'a>,
}

/// A lease that is in the ledger, with its files written.
pub struct Started {
    pub reservation: Reservation,
    /// The caller applies these to a spec, or to a job's env.
    pub edits: Edits,
}

/// The host before the lock was taken, with what the applicant's workload needs of it.
struct Reading<'a> {
    state: HostState,
    facts: WorkloadFacts<'a>,
}

#[expect(clippy::large_enum_variant, reason = "it is never stored")]
enum Attempt {
    Started(Started),
    /// The applicant should try again later. This is the host as it was read.
    NotYet(HostState),
}

impl<'a> Allocator<'a> {
    pub fn new(reader: Reader<'a>) -> Result<Self> {
        reader.ledger.prepare()?;
        Ok(Self { reader })
    }

    pub fn config(&self) -> &'a Config {
        self.reader.config
    }

    /// Takes room now, or refuses.
    pub fn start(&self, applicant: Applicant) -> Result<Started> {
        self.start_from(self.read_host(&applicant)?, applicant)
    }

    /// Like `start`, for a caller that has just read the host.
    pub fn start_from(&self, state: HostState, mut applicant: Applicant) -> Result<Started> {
        let reading = self.complete(state, &mut applicant)?;
        if let Attempt::Started(started) = self.take(&mut applicant, reading, Patience::Brief)? {
            return Ok(started);
        }
        thread::sleep(SETTLING_TIME);
        let reading = self.read(&mut applicant)?;
        self.take_or_refuse(&mut applicant, reading)
    }

    fn take_or_refuse(&self, applicant: &mut Applicant, reading: Reading) -> Result<Started> {
        match self.take(applicant, reading, Patience::Spent)? {
            Attempt::Started(started) => Ok(started),
            // `decide` never has an applicant wait whose patience is spent.
            Attempt::NotYet(_) => Err(Error::no_room("there is no room yet")),
        }
    }

    /// Does all that is slow, or can fail for want of the driver, which must come before the lock. The
    /// applicant learns from the host whether it is a restart, and which GPUs its image can use.
    fn read<'w>(&self, applicant: &mut Applicant<'w>) -> Result<Reading<'w>> {
        self.complete(self.read_host(applicant)?, applicant)
    }

    fn read_host(&self, applicant: &Applicant) -> Result<HostState> {
        let mut scope = Scope {
            cuda_version: applicant.workload.names_cuda_version(),
            ..Scope::decision(&applicant.request, MayChange::OwnFilesAndNodes)
        };
        match applicant.workload {
            // The host's number for a job's GPU depends on all the others.
            Workload::Job => scope.devices = &[],
            // A sizer goes on using this reading, to see where waiters could go.
            Workload::Container { .. } => scope.hides_others = applicant.request.up_to.is_none(),
            Workload::EngineClient => {}
        }
        self.reader.read(scope)
    }

    fn complete<'w>(
        &self,
        mut state: HostState,
        applicant: &mut Applicant<'w>,
    ) -> Result<Reading<'w>> {
        applicant.recognise_restart(&state.snapshot);
        applicant.check_terms(self.config(), &state)?;
        reader::admit(&mut state, self.config(), &[applicant.uid()].into());
        let facts = WorkloadFacts::read(&applicant.workload, &self.reader, &state.inventory)?;
        facts.check_growth(&applicant.request)?;
        applicant.request = facts.narrowed(&applicant.request, &state.inventory);
        Ok(Reading { state, facts })
    }

    fn take(
        &self,
        applicant: &mut Applicant,
        reading: Reading,
        patience: Patience,
    ) -> Result<Attempt> {
        let Reading { state, facts } = reading;
        let (lock, state) = give_back::lock_when(&self.reader, state, |state| {
            let occupancy = Occupancy::after_queue(state, &applicant.standing);
            matches!(
                decide(&occupancy, &applicant.admission(patience)),
                Decision::Grant(_)
            )
        })?;
        applicant.follow_own_record(&state.snapshot)?;
        // Only a listing under the lock is sure to have the record of a container that was just stopping.
        applicant.recognise_restart(&state.snapshot);

        // Decide.
        let admission = applicant.admission(patience);
        let mut occupancy = Occupancy::after_queue(&state, &applicant.standing);
        if !applicant.can_be_stopped() {
            occupancy.forbid_backfill();
        }
        let placement = match decide(&occupancy, &admission) {
            Decision::Grant(placement) => placement,
            Decision::UseCpu(_) => Placement::on_cpu(),
            Decision::Wait(_) => return Ok(Attempt::NotYet(state)),
            Decision::Refuse(denial) => {
                drop(lock);
                return Err(explain::refusal(&state, &occupancy, &admission, &denial));
            }
        };

        let compat = facts.compat_folders(&applicant.request, &state.inventory, &placement)?;

        let mut lease = applicant.lease(&placement, facts.is_confined(), self.config());
        lease.resizable =
            lease.slurm_job.is_none() && facts.is_resizable(&applicant.request, &placement);
        lease.passed.extend(placement.passed_waiters());
        if lease.holder() == Holder::Job {
            let taken = state
                .snapshot
                .entries()
                .filter_map(|entry| entry.lease.mark);
            lease.mark = mark::choose(&Vec::from_iter(taken));
        }
        let mut reservation = Reservation::new(&self.reader, &applicant.request, lease, placement);
        let write_files = |reservation: &Reservation| -> Result<Edits> {
            let edits = facts.edits(reservation, &applicant.request, compat, &self.reader)?;
            let ledger = &self.reader.ledger;
            ledger.write_folder(&reservation.lease.id, &edits.folder)?;
            Ok(edits)
        };

        // Commit, and edits. After the commit, a failure drops the reservation, which gives the room back.
        // A waiter would then have lost its place, so it alone writes its files first, under the lock.
        let edits = if let Standing::Queued(_) = applicant.standing {
            let edits = write_files(&reservation)?;
            reservation.commit(lock, &applicant.standing, &state)?;
            edits
        } else {
            reservation.commit(lock, &applicant.standing, &state)?;
            write_files(&reservation)?
        };
        sizer::start_if_needed(self.config(), &reservation.lease, &state.inventory)?;
        Ok(Attempt::Started(Started { reservation, edits }))
    }
}
