//! `tfgpu install`, and what it shares with `tfgpu uninstall`.

mod backup;
pub mod logins;
mod plan;
mod services;
mod slurm;
mod support;
pub mod uninstall;

use super::config_file::ConfigFile;
use super::output::{self, Exit};
use super::selftest;
use crate::engines::snaps::Snap;
use crate::engines::{Engine, Root, wrapped, wrapper_in};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::{files, logging};
use crate::ledger::Ledger;
use crate::nvidia::cap_library::session::Session;
use crate::selftest::Attendance;
use crate::text::join;
use backup::Backup;
use clap::ValueEnum;
use clap::builder::PossibleValue;
use plan::{FileKind, Plan};
use services::Step;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Fail if the wrapper cannot be put in front of Podman's or Docker's default runtime
    #[arg(long)]
    wrapper: bool,
}

#[derive(clap::Args)]
struct Target {
    /// The container engines to change, logins or slurm [default: all engines that are installed]
    #[arg(ignore_case = true, value_name = "ENGINES|logins|slurm")]
    parts: Vec<Part>,
    /// Show the changes as a diff, and make none
    #[arg(long)]
    dry_run: bool,
    /// Change the system that is mounted at this directory
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Engine(Engine),
    Logins,
    Slurm,
}

impl ValueEnum for Part {
    fn value_variants<'a>() -> &'a [Self] {
        Vec::from_iter(
            Engine::ALL
                .map(Self::Engine)
                .into_iter()
                .chain([Self::Logins, Self::Slurm]),
        )
        .leak()
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Engine(Engine::CriO) => PossibleValue::new(Engine::CriO.name()).alias("crio"),
            Self::Engine(engine) => PossibleValue::new(engine.name()),
            Self::Logins => PossibleValue::new("logins"),
            Self::Slurm => PossibleValue::new("slurm"),
        })
    }
}

impl Target {
    /// The engines that were named, each once. If nothing was named, those that `is_default` picks.
    fn engines(&self, is_default: impl Fn(&Engine) -> bool) -> Vec<Engine> {
        let all = Engine::ALL.into_iter();
        if self.parts.is_empty() {
            return all.filter(is_default).collect();
        }
        all.filter(|engine| self.parts.contains(&Part::Engine(*engine)))
            .collect()
    }

    fn names_slurm(&self) -> bool {
        self.parts.contains(&Part::Slurm)
    }

    fn names_logins(&self) -> bool {
        self.parts.contains(&Part::Logins)
    }
}

pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let target = &args.target;
    let root = &Root::at(&target.root)?;
    let engines = choose_engines(target, root)?;
    let mut plan = Plan::new(root);
    let folder = support::place_programs(&mut plan)?;
    support::add_files(&mut plan, &engines, folder)?;
    let mut shortfalls = Vec::new();
    for engine in &engines {
        shortfalls.extend(wire(&mut plan, *engine, folder)?);
    }
    if args.wrapper && !shortfalls.is_empty() {
        return Err(shortfalls.remove(0));
    }
    if target.names_logins() {
        logins::add(&mut plan, &file.load()?)?;
    }
    if target.names_slurm() {
        slurm::add(&mut plan, folder)?;
    }
    support::start_units(&mut plan);
    finish(&plan, target.dry_run)?;

    shortfalls.iter().for_each(logging::notice);
    if target.parts.is_empty() {
        tell_what_was_left(root);
    }
    if target.dry_run {
        return Ok(Exit::Success);
    }
    for engine in engines {
        tell_what_still_differs(engine, root);
    }
    if root.is_live() {
        // A rootless user could not create it.
        Ledger::at(&file.salvage().state_dir).prepare()?;
        prove_library(file)?;
        if target.names_slurm() {
            // The tasks take turns by locking it.
            files::make_folders(&file.salvage().data_dir).context("create data_dir")?;
            output::print(
                "Run this on each of Slurm's nodes, with or without GPUs. Then run: scontrol reconfigure\n",
            )?;
        }
        if target.names_logins() {
            tell_of_logins(root, &file.salvage())?;
        }
    }
    Ok(Exit::Success)
}

/// A missing proof is reported but does not fail `install`, because the engines are set up all the same.
fn prove_library(file: &ConfigFile) -> Result<()> {
    let outcome = selftest::renew(file, None, Attendance::Attended);
    output::print(format!(
        "{}\n",
        outcome.unwrap_or_else(|error| error.for_user())
    ))
}

fn tell_of_logins(root: &Root, config: &Config) -> Result<()> {
    if logins::misses_sshd(root) {
        logging::notice(format_args!(
            "there is no {}, so only login shells are covered, and not ssh's commands",
            logins::SSHD_PAM
        ));
    }
    output::print(match Session::of_logins(config).obstacle(config) {
        Some(why) => format!("Users' programs still get the real driver, because {why}.\n"),
        None => "From their next login, users' CUDA programs take leases by themselves.\n".into(),
    })
}

fn choose_engines(target: &Target, root: &Root) -> Result<Vec<Engine>> {
    let engines =
        target.engines(|engine| engine.is_found(root) && !engine.serves_only_docker(root));
    for snap in Snap::found(root) {
        // Writing the file of an engine that is really a snap would only seem to work.
        if engines.contains(&snap.engine()) && !snap.engine().is_found(root) {
            if let Some(obstacle) = snap.obstacle(root) {
                return Err(obstacle);
            }
            let name = snap.engine().name();
            return Err(
                Error::host(format!("this host's only {name} comes from a snap"))
                    .with_remedy("name no engine"),
            );
        }
    }
    // The snap is the only engine, so `install` would only seem to work.
    if engines.is_empty()
        && !target.names_logins()
        && !target.names_slurm()
        && !Snap::MicroK8s.is_found(root)
        && Snap::Docker.is_found(root)
        && let Some(obstacle) = Snap::Docker.obstacle(root)
    {
        return Err(obstacle);
    }
    // Jobs need the programs, the units and the proof even with no engine.
    Ok(engines)
}

/// What differs even after `wire` is in a file that `install` does not write.
fn tell_what_still_differs(engine: Engine, root: &Root) {
    let keys = engine.differences(root).unwrap_or_default();
    if !keys.is_empty() {
        logging::notice(format_args!(
            "{}'s runtime tfgpu was written by hand, in an imported file or a template. There, make {} match the default runtime",
            engine.name(),
            join(keys, ", ")
        ));
    }
}

fn tell_what_was_left(root: &Root) {
    if Snap::found(root).is_empty() && !Engine::ALL.iter().any(|engine| engine.is_found(root)) {
        logging::notice(
            "no container engine was found, so only tfgpu run is set up: run this again after you install one",
        );
    }
    if Engine::Containerd.is_found(root) && Engine::Containerd.serves_only_docker(root) {
        logging::notice(
            "containerd was left alone, because only Docker uses it. If it runs pods too, run tfgpu install containerd",
        );
    }
    for obstacle in Snap::found(root)
        .iter()
        .filter_map(|snap| snap.obstacle(root))
    {
        logging::notice(obstacle);
    }
}

/// Returns why the engine's default runtime does not get the wrapper, where it should.
fn wire(plan: &mut Plan, engine: Engine, folder: &str) -> Result<Option<Error>> {
    let root = plan.root;
    let file = engine.file(root);
    let current = root.read(&file)?.unwrap_or_default();
    let wired = engine.wired(root, &current, folder)?;
    for program in &wired.programs {
        if wrapped::runtime_behind(program).is_some() {
            plan.set(program, Some(wrapper_in(folder).into()), FileKind::Link)?;
        }
    }
    let backup = Backup::new(backup::original(root, engine)?, wired.text.clone());
    if plan.set(&file, Some(wired.text.into()), FileKind::Settings)? {
        plan.set(
            &backup::path(engine),
            Some(backup.to_bytes()?),
            FileKind::Backup,
        )?;
        plan.next_steps.push(Step::Load(engine));
    }
    Ok(wired.shortfall)
}

fn finish(plan: &Plan, dry_run: bool) -> Result<()> {
    let changes = if dry_run { plan.diff() } else { plan.summary() };
    if !dry_run {
        plan.apply()?;
    }
    let is_change = !changes.is_empty();
    output::print(if is_change {
        &changes
    } else {
        "Nothing to change.\n"
    })?;
    if dry_run {
        return Ok(());
    }
    let mut left = String::new();
    for step in &plan.next_steps {
        if let Some(command) = step.command()
            && !step.take(plan.root)
        {
            left += &format!("  {command}\n");
        }
    }
    // With no change and no systemd to ask, an earlier run has said all this.
    if !left.is_empty() && (is_change || plan.root.runs_systemd()) {
        output::print(format!("\nNow run:\n{left}\n"))?;
    }
    Ok(())
}
