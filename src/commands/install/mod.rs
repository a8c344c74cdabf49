//! `tfgpu install` and `tfgpu uninstall`.

mod backup;
mod plan;
mod support;

use super::config_file::ConfigFile;
use super::output::{self, Exit};
use crate::engines::{Engine, Root};
use crate::error::{Error, Result};
use crate::host::logging;
use crate::ledger::Ledger;
use crate::text::join;
use backup::Backup;
use clap::ValueEnum;
use clap::builder::PossibleValue;
use plan::{FileKind, Plan};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The engines [default: all that are found]
    #[arg(ignore_case = true)]
    engines: Vec<Engine>,
    /// Show the changes as a diff, and make none
    #[arg(long)]
    dry_run: bool,
    /// Work on the system that is mounted here
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

impl ValueEnum for Engine {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let value = PossibleValue::new(self.name());
        match self {
            Self::CriO => Some(value.alias("crio")),
            _ => Some(value),
        }
    }
}

impl Args {
    /// The engines that were named, each once, or else those that `is_default` picks.
    fn engines(&self, is_default: impl Fn(&Engine) -> bool) -> Vec<Engine> {
        let all = Engine::ALL.into_iter();
        if self.engines.is_empty() {
            return all.filter(is_default).collect();
        }
        all.filter(|engine| self.engines.contains(engine)).collect()
    }
}

pub fn install(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let root = &Root::at(&args.root)?;
    let engines = args.engines(|engine| engine.is_found(root));
    if engines.is_empty() {
        return Err(Error::host("found no Podman, Docker, CRI-O or containerd")
            .with_remedy("install one, or name it"));
    }
    let mut plan = Plan::new(root);
    let folder = support::place_programs(&mut plan)?;
    support::add_files(&mut plan, &engines, folder)?;
    for engine in engines {
        wire(&mut plan, engine, folder)?;
    }
    support::offer_monitor(&mut plan);
    plan.next_steps.push("tfgpu doctor");
    finish(&plan, args.dry_run)?;

    if root.is_live() && !args.dry_run {
        // A rootless user could not create it.
        Ledger::at(&file.salvage().state_dir).prepare()?;
    }
    Ok(Exit::Success)
}

pub fn uninstall(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let root = &Root::at(&args.root)?;
    let engines = args.engines(|_| true);
    let mut plan = Plan::new(root);
    for engine in &engines {
        unwire(&mut plan, *engine)?;
    }
    // An engine whose settings cannot be read may still be wired.
    let still_wired: Vec<Engine> = Engine::ALL
        .into_iter()
        .filter(|engine| !engines.contains(engine) && engine.wiring(root) != Ok(None))
        .collect();
    support::remove_files(&mut plan, &still_wired)?;
    finish(&plan, args.dry_run)?;

    if root.is_live() && !args.dry_run && still_wired.is_empty() {
        super::prepare::remove_unused_drivers(&file.salvage(), None)?;
    }

    // What the admin wrote is for the admin to change.
    for file in engines.iter().flat_map(|engine| engine.other_files(root)) {
        if names_tfgpu(root, &file) {
            logging::notice(format_args!(
                "{file} also names tfgpu: take that out before removing the programs"
            ));
        }
    }
    Ok(Exit::Success)
}

fn wire(plan: &mut Plan, engine: Engine, folder: &str) -> Result<()> {
    let root = plan.root;
    let current = root.read(engine.file())?.unwrap_or_default();
    let wired = engine.wired(root, &current, folder)?;
    let backup = Backup::new(backup::original(root, engine)?, wired.clone());
    if plan.set(engine.file(), Some(wired.into()), FileKind::Settings)? {
        plan.set(
            &backup::path(engine),
            Some(backup.to_bytes()?),
            FileKind::Backup,
        )?;
        plan.next_steps.extend(engine.restart());
    }
    Ok(())
}

fn unwire(plan: &mut Plan, engine: Engine) -> Result<()> {
    let original = backup::original(plan.root, engine)?;
    if plan.set(engine.file(), original.map(Vec::from), FileKind::Settings)? {
        plan.next_steps.extend(engine.restart());
    }
    plan.set(&backup::path(engine), None, FileKind::Backup)?;
    Ok(())
}

fn names_tfgpu(root: &Root, file: &str) -> bool {
    let text = root.read_if_possible(file).unwrap_or_default();
    text.lines()
        .any(|line| line.contains("tfgpu") && !line.trim().starts_with('#'))
}

fn finish(plan: &Plan, dry_run: bool) -> Result<()> {
    let mut text = if dry_run {
        plan.diff()
    } else {
        plan.apply()?;
        plan.summary()
    };
    if text.is_empty() {
        return output::print("Nothing to change.\n");
    }
    if !dry_run && !plan.next_steps.is_empty() {
        text += &format!("\nNow run:\n  {}\n", join(&plan.next_steps, "\n  "));
    }
    output::print(text)
}
