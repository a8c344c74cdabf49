//! `tfgpu uninstall`.

use super::plan::{FileKind, Plan};
use super::services::Step;
use super::{Target, backup, finish, logins, slurm, support};
use crate::commands::config_file::ConfigFile;
use crate::commands::output::Exit;
use crate::commands::prepare;
use crate::engines::{Engine, Root, docker};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::logging::{self, OrLog};
use crate::ledger::Ledger;
use crate::text::{counted, excerpt, join};

/// The most containers that a refusal names.
const MOST_NAMED: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Remove tfgpu even if running containers depend on it
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let target = &args.target;
    let root = &Root::at(&target.root)?;
    let config = file.salvage();
    let engines = target.engines(|_| true);
    let mut plan = Plan::new(root);
    let mut affected = Vec::new();
    for engine in &engines {
        let changes = unwire(&mut plan, *engine, &config)?;
        if changes {
            plan.next_steps.push(Step::Load(*engine));
        }
        // An engine that was wired by hand stays so, but loses the programs with the package.
        if changes || matches!(engine.wiring(root), Ok(Some(_))) {
            affected.push(*engine);
        }
    }
    if root.is_live() && !args.force {
        match check_unused(&affected, &config) {
            Err(refusal) if target.dry_run => logging::notice(refusal),
            outcome => outcome?,
        }
    }
    let still_wired: Vec<Engine> = Engine::ALL
        .into_iter()
        .filter(|engine| !engines.contains(engine) && may_be_wired(*engine, root))
        .collect();
    let is_everything = target.parts.is_empty();
    if is_everything || target.names_logins() {
        logins::remove(&mut plan, &config)?;
    }
    let leaves_slurm = match (target.names_slurm(), is_everything) {
        (true, _) => slurm::remove(&mut plan)?,
        // Settings that cannot be read must not keep tfgpu from being removed, and its script works without it.
        (false, true) => slurm::remove(&mut plan).or_log("read Slurm's settings") == Some(true),
        (false, false) => false,
    };
    if !engines.is_empty() {
        support::remove_files(&mut plan, &still_wired, is_everything)?;
    }
    finish(&plan, target.dry_run)?;
    if target.dry_run {
        return Ok(Exit::Success);
    }

    if leaves_slurm {
        logging::notice("do the same on each of Slurm's nodes, and then run: scontrol reconfigure");
    }
    if root.is_live() && still_wired.is_empty() {
        prepare::remove_unused_drivers(&config, None)?;
    }
    // What else the admin wrote is for the admin to change.
    for file in engines.iter().flat_map(|engine| engine.other_files(root)) {
        if names_tfgpu(root, &file) {
            logging::notice(format_args!(
                "{file} also names tfgpu: take that out before removing the programs"
            ));
        }
    }
    Ok(Exit::Success)
}

/// An installed engine whose settings cannot be read is taken to be wired.
fn may_be_wired(engine: Engine, root: &Root) -> bool {
    match engine.wiring(root) {
        Ok(program) => program.is_some(),
        Err(_) => engine.is_found(root),
    }
}

/// Returns whether the plan now changes the engine's settings.
fn unwire(plan: &mut Plan, engine: Engine, config: &Config) -> Result<bool> {
    let root = plan.root;
    let mut changes = false;
    // These go first, so that no default is ever left without its runtime.
    for file in engine.other_files(root) {
        let text = engine.without_default(root, &file);
        if let Some(text) = text.or_log("look for a default runtime").flatten() {
            changes |= plan.set(&file, Some(text.into()), FileKind::Settings)?;
        }
    }
    let mut original = backup::original(root, engine)?;
    if engine == Engine::Docker {
        original = docker::left_behind(root, original, config)?;
    }
    changes |= plan.set(
        &engine.file(root),
        original.map(Vec::from),
        FileKind::Settings,
    )?;
    plan.set(&backup::path(engine), None, FileKind::Backup)?;
    Ok(changes)
}

/// An engine that has lost tfgpu's runtime cannot stop its containers, and restarts them with no GPU.
fn check_unused(engines: &[Engine], config: &Config) -> Result<()> {
    let names = dependents(engines, config);
    if names.is_empty() {
        return Ok(());
    }
    let mut listed = join(
        names.iter().take(MOST_NAMED).map(|name| excerpt(name)),
        ", ",
    );
    if names.len() > MOST_NAMED {
        listed += ", …";
    }
    let count = counted(names.len(), "running container");
    Err(Error::host(format!(
        "nothing was changed, because tfgpu is used by {count} ({listed})"
    ))
    .with_remedy("stop them or drain the node first, or run tfgpu uninstall --force"))
}

fn dependents(engines: &[Engine], config: &Config) -> Vec<String> {
    let snapshot = Ledger::at(&config.state_dir)
        .snapshot()
        .or_log("look for leases");
    let leases = snapshot.into_iter().flat_map(|snapshot| snapshot.living);
    let names: Vec<String> = leases
        .map(|entry| entry.lease)
        .filter(|lease| engines.iter().any(|engine| engine.may_have_started(lease)))
        .map(|lease| lease.name)
        .collect();
    if !names.is_empty() {
        return names;
    }
    // A container with no lease needs the wrapper just as much, but has no name here.
    let ids = engines
        .iter()
        .flat_map(|engine| engine.wrapped_containers());
    ids.map(|id| format!("{id:.12}")).collect()
}

fn names_tfgpu(root: &Root, file: &str) -> bool {
    let text = root.read_if_possible(file).unwrap_or_default();
    text.lines()
        .any(|line| line.contains("tfgpu") && !line.trim().starts_with('#'))
}
