//! `tfgpu run` takes a lease and then becomes the command, so that nothing stands between the command
//! and its terminal, signals or exit code. The lease ends with the last of the command's processes.

mod detach;
mod job_env;
mod progress;
pub mod smi;

use super::config_file::ConfigFile;
use super::flags::RequestFlags;
use super::output::Exit;
use crate::allocate::outcome::{self, Refused};
use crate::allocate::{Allocator, Applicant, Reservation, Started, Terms};
use crate::engines::run_command::{self, RunCommand, Work};
use crate::error::{Error, Kind, Result};
use crate::host::config::Config;
use crate::host::logging::{self, OrLog};
use crate::host::{mark, programs, users};
use crate::ledger::{self, Ledger, job_lock};
use crate::model::driver::SMI;
use crate::model::gpu::Gpu;
use crate::model::lease::LeaseId;
use crate::model::request::{Request, variable, visible};
use crate::model::rules::Enforce;
use crate::model::units;
use crate::nvidia::cap_library;
use crate::state::reader::Reader;
use crate::text::excerpt;
use nix::errno::Errno;
use progress::Progress;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

/// Programs whose work gets no share from a job: each with why, and the form that works.
const NOT_FOLLOWED: [(&str, &str, &str); 4] = [
    (
        "tmux",
        "runs commands in its server, which may be running already",
        "tmux new 'tfgpu run …', or tfgpu run --detach …",
    ),
    ("sudo", "drops the job's environment", "sudo tfgpu run …"),
    ("doas", "drops the job's environment", "doas tfgpu run …"),
    (
        "systemd-run",
        "has systemd start a service",
        "systemd-run tfgpu run …",
    ),
];

#[derive(clap::Args)]
pub struct Args {
    /// If there is no room, queue for up to this long, such as 30m or 2h
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    wait: Option<Duration>,
    /// Run the job in the background, and print its ID once it has started or queued
    #[arg(long, short)]
    detach: bool,
    /// Give the job a name for tfgpu status [default: the program's name]
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// The program and its arguments. With podman run or docker run, the container gets the GPU
    #[arg(required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    request: RequestFlags,
}

impl Args {
    fn program(&self) -> &Path {
        Path::new(&self.command[0])
    }

    fn job_name(&self) -> String {
        let program = self.program().file_name().unwrap_or_default();
        self.name
            .clone()
            .unwrap_or(program.to_string_lossy().into_owned())
    }
}

/// Without `--detach`, this returns only if the command did not start.
pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let config = file.load()?;
    let engine = find_engine(&args.command)?;
    let request = match &engine {
        Some(engine) => request_for_container(&args.request, engine)?,
        None => args.request.request()?,
    };
    // A misspelt command must not wait in the queue for hours first.
    if let Some(cause) = programs::why_cannot_run(args.program()) {
        return Ok(cannot_run(args.program(), cause));
    }

    // This job, its keeper and its engine are not the work of any job that has started this process.
    mark::carry(Some(mark::NO_JOB)).or_log("leave any outer job");
    if let Some(outer) = job_env::outer_lease() {
        job_lock::close_inherited(&outer);
    }

    let job = Job {
        id: ledger::random_id()?,
        args,
        file,
        config,
        engine,
        request,
    };
    if args.detach {
        return detach::run(&job.id, |progress| job.start(progress));
    }
    job.start(Progress::on_terminal())
}

/// `None` for a command that runs on the host.
fn find_engine(command: &[OsString]) -> Result<Option<RunCommand<'_>>> {
    match run_command::examine(command)? {
        Work::Container(engine) => return Ok(Some(engine)),
        Work::JobWithEngine => logging::notice(
            "a container that this command starts will not get the job's share: put tfgpu run directly in front of the engine",
        ),
        Work::Job => warn_if_not_followed(command),
    }
    Ok(None)
}

fn request_for_container(flags: &RequestFlags, engine: &RunCommand) -> Result<Request> {
    let implied = engine.gpus.settings();
    let in_variable = variable::parse(&engine.request_variable())?;
    let request = flags.request_with(&engine.annotations(), &in_variable, &implied)?;
    if engine.gpus.asks_for_all && request.count == 1 {
        logging::notice(
            "all GPUs were asked for, which tfgpu reads as any one: for more, write tfgpu run --count N",
        );
    }
    Ok(request)
}

fn warn_if_not_followed(command: &[OsString]) {
    for (program, why, instead) in NOT_FOLLOWED {
        if run_command::runs(command, program) {
            logging::notice(format_args!(
                "{program} {why}, so the work may get neither this GPU nor its limit: write {instead}"
            ));
        }
    }
}

/// A command line that has been checked.
struct Job<'a> {
    id: LeaseId,
    args: &'a Args,
    file: &'a ConfigFile,
    config: Config,
    engine: Option<RunCommand<'a>>,
    request: Request,
}

impl Job<'_> {
    /// Returns only if the command did not start.
    fn start(&self, mut progress: Progress) -> Result<Exit> {
        let refused = Refused {
            id: Some(self.id.clone()),
            request: Some(&self.request),
            ..Refused::new(&self.args.job_name())
        };
        let taken = self.take_room(&mut progress);
        progress.wait_is_over();
        let Started { reservation, edits } =
            taken.inspect_err(|error| outcome::log_refusal(&self.config, &refused, error))?;
        outcome::log_grant(&self.config, &reservation);

        reservation.leave_to_command()?;
        progress.granted(
            &reservation,
            &self.request,
            self.has_lost_its_cap(&reservation),
        );
        let Err(cause) = match &self.engine {
            Some(engine) => {
                let owner = users::name(reservation.lease.uid);
                let command = engine.handing_over(&self.request, &self.id, &owner);
                programs::exec(&command, Some(&job_env::for_engine()))
            }
            None => programs::exec(&self.command(), Some(&job_env::edited(&edits.env))),
        };
        Ok(cannot_run(self.args.program(), cause))
    }

    /// The program is looked for on the caller's `PATH`, which lacks the job's own `nvidia-smi`.
    fn command(&self) -> Vec<OsString> {
        let mut command = self.args.command.clone();
        let own_smi = Ledger::of(&self.config).folder(&self.id).join(SMI);
        if command[0] == smi::NAME && own_smi.exists() {
            command[0] = own_smi.into();
        }
        command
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
            && cap_library::was_ever_tested(&self.config)
    }

    fn take_room(&self, progress: &mut Progress) -> Result<Started> {
        let allocator = Allocator::new(Reader::new(&self.config)?)?;
        let name = self.args.job_name();
        let mut applicant = match self.engine {
            Some(_) => Applicant::engine_client(&self.config, &self.request, &name)?,
            None => Applicant::job(&self.config, &self.request, &name)?,
        };
        applicant.set_id(self.id.clone());
        if let Some(chosen) = &self.args.name {
            applicant.set_name(chosen);
        }
        let given = job_env::callers_gpus();
        if let Some(given) = &given {
            applicant.keep_within(given, &allocator.reader)?;
        }

        let outcome = match self.args.wait {
            Some(limit) => {
                let config_file = self.file.named();
                allocator.wait(applicant, &Terms { limit, config_file }, |position| {
                    progress.queued(position)
                })
            }
            None => allocator.start(applicant),
        };
        match given {
            Some(given) => outcome.map_err(|error| mention_given(error, &given)),
            None => outcome,
        }
    }
}

/// Without this, a refusal would be a riddle to someone who can see idle GPUs.
fn mention_given(mut error: Error, given: &str) -> Error {
    if error.kind == Kind::NoRoom && !error.details.is_empty() {
        let setting = format!("{}={}", visible::VARIABLE, excerpt(given));
        error
            .details
            .push(format!("{setting} leaves out any other GPU"));
    }
    error
}

fn cannot_run(program: &Path, cause: Errno) -> Exit {
    let program = excerpt(&program.to_string_lossy());
    logging::notice(format_args!("cannot run {program}: {}", cause.desc()));
    match cause {
        Errno::ENOENT => Exit::NotFound,
        _ => Exit::CannotRun,
    }
}
