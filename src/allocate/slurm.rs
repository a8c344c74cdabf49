//! The lease of a job that Slurm has placed. The first of its tasks on this node takes it, and the others join.

use super::{Allocator, Applicant, confinement, stranger};
use crate::engines::slurm::{self, Shards, Task};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::process;
use crate::host::users::Identity;
use crate::ledger::{End, Ledger, Lock};
use crate::model::gpu::GpuUuid;
use crate::model::lease::{Lease, LimitKind, ProcessId};
use crate::model::request::{Key, Request, Settings, Spelling};
use crate::model::state::HostState;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::placement::{Occupancy, Standing, fits};
use crate::state::reader::Reader;
use crate::workload::Env;

/// Returns what the task's env needs. That is nothing for whole GPUs, and where Slurm sets the limit itself.
pub fn hold(task: &Task, config: &Config) -> Result<Option<Env>> {
    let process =
        process::identify(task.pid).ok_or_else(|| Error::host("cannot find the task in /proc"))?;
    let allocator = Allocator::new(Reader::new(config)?)?;
    // An admin keeps tfgpu's own users off Slurm's GPUs with a cordon, so those are opened too.
    let state = allocator
        .reader
        .read(Scope::status(MayChange::OwnFilesAndNodes))?;
    let given = confinement(&task.visible, &Request::default(), &state.inventory)?.given;

    // A step's tasks all ask at the same moment, and only the first may take a lease.
    let _one_at_a_time = Lock::take(&config.data_dir, config.longest_resize())?;
    let ledger = &allocator.reader.ledger;
    let own = leases_of(task.job, ledger)?;
    let mut unleased = given.clone();
    unleased.retain(|uuid| own.iter().all(|lease| lease.share_of(uuid).is_none()));
    let joined = own
        .into_iter()
        .find(|lease| given.iter().any(|uuid| lease.share_of(uuid).is_some()));
    let lease = match joined {
        Some(lease) if unleased.is_empty() && stranger::join(&lease, process)? => lease,
        // A step can have whole GPUs of the job's that no earlier step on this node had.
        _ if !unleased.is_empty() => take(&allocator, state, task, process, &unleased)?,
        _ => take(&allocator, state, task, process, &given)?,
    };
    match lease.limit {
        LimitKind::Whole | LimitKind::Hard => Ok(None),
        LimitKind::Capped | LimitKind::Advisory => ledger.env_of(&lease.id).map(Some),
    }
}

fn take(
    allocator: &Allocator,
    mut state: HostState,
    task: &Task,
    process: ProcessId,
    gpus: &[GpuUuid],
) -> Result<Lease> {
    let mut settings = Settings::default();
    settings.add(Key::Count, &gpus.len().to_string())?;
    if let Some(shards @ Shards { held, of }) = task.shards()? {
        settings.add(Key::Fraction, &format!("{held}/{of}"))?;
        note_slurms_limit(&mut state, task, shards, gpus);
    }
    let request = Request::from_settings(settings, Spelling::Flags)?.pinned(gpus);
    let mut applicant =
        Applicant::job(allocator.config(), &request, &format!("slurm-{}", task.job))?;
    applicant.place_for_slurm(task.job, task.memory_limit.is_some());
    let reservation = stranger::start(allocator, state, applicant, process)?.reservation;
    let lease = reservation.lease.clone();
    reservation.keep();
    Ok(lease)
}

/// Under the driver's limit, NVML gives that limit as the GPU's size.
fn note_slurms_limit(state: &mut HostState, task: &Task, shards: Shards, gpus: &[GpuUuid]) {
    let Some(limit) = task.memory_limit else {
        return;
    };
    for gpu in state
        .inventory
        .gpus
        .iter_mut()
        .filter(|gpu| gpus.contains(&gpu.uuid))
    {
        gpu.hard_limit_ready = true;
        gpu.capacity = gpu
            .capacity
            .max(limit.times(f64::from(shards.of) / f64::from(shards.held)));
    }
}

fn leases_of(job: u64, ledger: &Ledger) -> Result<Vec<Lease>> {
    let living = ledger.snapshot()?.living.into_iter();
    let own = living.filter(|entry| entry.own && entry.lease.slurm_job == Some(job));
    Ok(own.map(|entry| entry.lease).collect())
}

/// For a command that is about to ask for room from inside a Slurm job. Whole GPUs are the job's to divide,
/// so their record makes way for the leases that it will take. It stays if they could not serve the request.
pub fn make_way(request: &Request, config: &Config) -> Result<()> {
    let Some(job) = slurm::present_job() else {
        return Ok(());
    };
    let ledger = Ledger::of(config);
    let leases = leases_of(job, &ledger)?;
    if leases.iter().any(|lease| lease.limit != LimitKind::Whole) {
        return Err(Error::request(format!(
            "Slurm's job {job} has its share already, which all its programs get"
        ))
        .with_remedy("run the command without tfgpu, or ask Slurm for a whole GPU to divide"));
    }
    if leases.is_empty() || !could_serve(&leases, request, config)? {
        return Ok(());
    }
    leases
        .iter()
        .try_for_each(|lease| ledger.finish(lease, End::Released))
}

fn could_serve(leases: &[Lease], request: &Request, config: &Config) -> Result<bool> {
    let state = Reader::new(config)?.read(Scope::queue(MayChange::OwnFiles))?;
    let request = request.on_behalf_of(Identity::current().uid());
    let mut cards = Occupancy::after_queue(&state, &Standing::Placed).cards;
    cards.retain(|card| {
        leases
            .iter()
            .any(|lease| lease.share_of(&card.gpu.uuid).is_some())
    });
    cards.retain(|card| fits(&request, &card.drained(), &state.rules));
    Ok(cards.len() >= request.count)
}
