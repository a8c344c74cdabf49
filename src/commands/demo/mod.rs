//! `tfgpu demo` sends a few requests through a real start and a real queue, on a throwaway ledger.

mod edits;
mod simulated;

use super::output::{self, Exit};
use super::status::table;
use crate::allocate::container::Origin;
use crate::allocate::{Allocator, Applicant, Reservation, Started};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::model::gpu::Gpu;
use crate::model::request::{Key, Request, Settings, Spelling};
use crate::model::rules::Enforce;
use crate::nvidia::gpus::{GpuSource, MayChange, Scope};
use crate::placement::GrantedGpu;
use crate::state::reader::Reader;
use crate::state::status::Status;
use crate::text::{join, plain};
use crate::workload::oci::Spec;
use serde_json::json;

const JOB_NAME: &str = "ddp";

pub fn run(hosts_config: Config) -> Result<Exit> {
    let scratch =
        tempfile::tempdir().context("make a temporary directory for the demo's ledger")?;
    let config = Config {
        state_dir: scratch.path().join("ledger"),
        data_dir: scratch.path().join("data"),
        driver_root: hosts_config.driver_root,
        enforce: Enforce::Off,
        syslog: None,
        ..Config::default()
    };
    let real = real_host(&config).or_log("use this host's GPUs");
    let which = match real {
        Some(_) => "These are this host's GPUs",
        None => "No GPU was found, so these GPUs are SIMULATED",
    };
    let reader = real.unwrap_or_else(|| {
        Reader::with_gpus(&config, GpuSource::Simulated(simulated::host().into()))
    });
    let mut demo = Demo {
        allocator: Allocator::new(reader)?,
        containers: Vec::new(),
        text: format!("{which}. Nothing is really started.\n"),
    };
    demo.play()?;
    output::print_painted(&demo.text)?;
    Ok(Exit::Success)
}

/// Fails unless a container could start on this host.
fn real_host(config: &Config) -> Result<Reader<'_>> {
    let reader = Reader::new(config)?;
    let inventory = reader.inventory(Scope::status(MayChange::OwnFiles))?;
    reader
        .gpus
        .shared_parts(config, &inventory.driver_version)?;
    if !inventory.gpus.iter().any(Gpu::is_healthy) {
        return Err(Error::host("no GPU is healthy"));
    }
    Ok(reader)
}

struct Demo<'a> {
    allocator: Allocator<'a>,
    /// The leases of the containers that are running.
    containers: Vec<Reservation>,
    text: String,
}

impl Demo<'_> {
    /// Two containers take shares. A job that needs their GPU is refused, queues, and starts when they stop.
    fn play(&mut self) -> Result<()> {
        let idle_gpus = status(&self.allocator)?.whole_gpus.max(1);

        if let Some(spec) = self.start_container("train", "tfgpu.fraction", "0.25") {
            let lease = &self.containers[0].lease;
            let folder = self.allocator.reader.ledger.folder(&lease.id);
            self.text += &edits::describe(&spec, &folder)?;
        }
        self.start_container("notebook", "tfgpu.memory", "8GiB");

        let job = self.job(idle_gpus)?;
        let run = format!("tfgpu run --count {idle_gpus}");
        self.text += &prompt(&format!("{run} -- ./{JOB_NAME}"));
        self.text += &job_outcome(self.allocator.start(self.job(idle_gpus)?));

        self.text += &prompt(&format!("{run} --wait 2h -- ./{JOB_NAME} &"));
        let outcome = self.allocator.wait_during(job, || {
            self.text += "$ tfgpu status\n";
            self.text += &match status(&self.allocator) {
                Ok(status) => table::render(&status),
                Err(error) => refusal(&error),
            };
            self.text += &prompt("podman stop --all");
            self.containers.clear();
        });
        self.text += &job_outcome(outcome);
        Ok(())
    }

    /// Returns the edited spec, unless the container is refused.
    fn start_container(&mut self, name: &str, key: &str, value: &str) -> Option<Spec> {
        self.text += &prompt(&format!(
            "podman run -d --name {name} --annotation {key}={value} IMAGE"
        ));
        let spec = json!({
            "hostname": name,
            "process": {"env": []},
            "annotations": {key: value},
            "linux": {"resources": {"devices": [{"allow": false, "access": "rwm"}]}},
        });
        match self.allocator.start_own_container(&spec, Origin::default()) {
            Ok((edited, reservation)) => {
                self.text += &edits::row("gets", &shares(&reservation));
                self.containers.push(reservation);
                Some(edited)
            }
            Err(error) => {
                self.text += &refusal(&error);
                None
            }
        }
    }

    fn job(&self, whole_gpus: usize) -> Result<Applicant<'static>> {
        let mut typed = Settings::default();
        typed.add(Key::Count, &whole_gpus.to_string())?;
        let request = Request::from_settings(typed, Spelling::Flags)?;
        Applicant::job(self.allocator.config(), &request, JOB_NAME)
    }
}

fn status(allocator: &Allocator) -> Result<Status> {
    Ok(Status::of(
        &allocator.reader.read(Scope::status(MayChange::OwnFiles))?,
    ))
}

fn prompt(command: &str) -> String {
    format!("\n$ {command}\n")
}

fn refusal(error: &Error) -> String {
    error.for_user() + "\n"
}

fn job_outcome(outcome: Result<Started>) -> String {
    match outcome {
        Ok(started) => format!("{JOB_NAME} gets {}\n", shares(&started.reservation)),
        Err(error) => refusal(&error),
    }
}

fn shares(reservation: &Reservation) -> String {
    let shares = reservation
        .gpus
        .iter()
        .map(|GrantedGpu { gpu, share, .. }| {
            format!("{share} of GPU {} ({})", gpu.label(), plain(&gpu.name))
        });
    join(shares, ", ")
}
