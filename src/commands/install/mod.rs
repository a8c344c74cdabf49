//! `tfgpu install` and `tfgpu uninstall`.

mod plan;

use super::output as report;
use crate::engines::{Engine, PACKAGED, Root, containerd, cri_o, podman, relocated};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::ledger::Ledger;
use crate::text;
use plan::{PRIVATE, PROGRAM, PUBLIC, Plan};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const PROGRAMS: [&str; 2] = ["tfgpu", "tfgpu-runtime"];
const LOCAL: &str = "/usr/local/bin";

/// What a package holds beside the programs: where it goes without one, its text, and who needs it.
const SUPPORT: [(&str, &str, &[Engine]); 4] = [
    (
        "/usr/share/tfgpu/hooks.d/tfgpu.json",
        include_str!("../../../hooks/podman/tfgpu.json"),
        &[Engine::Podman],
    ),
    (
        "/usr/share/containers/oci/hooks.d/tfgpu-guard.json",
        include_str!("../../../hooks/guard/tfgpu-guard.json"),
        &[Engine::Podman, Engine::CriO],
    ),
    (
        "/usr/local/lib/tmpfiles.d/tfgpu.conf",
        include_str!("../../../packaging/systemd/tmpfiles.conf"),
        &Engine::ALL,
    ),
    (
        "/usr/local/lib/systemd/system/tfgpu-nodes.service",
        include_str!("../../../packaging/systemd/tfgpu-nodes.service"),
        &Engine::ALL,
    ),
];

#[derive(clap::Args)]
pub struct Options {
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

/// An engine's file as we found and left it, so that `uninstall` can put back the very same bytes.
#[derive(Serialize, Deserialize)]
struct Undo {
    version: u64,
    before: Option<String>,
    after: String,
}

fn undo_path(engine: Engine) -> String {
    format!("/var/lib/tfgpu/installed/{}.json", engine.name())
}

/// The engine's file without tfgpu. Changes that were made since `install` stay.
fn original(root: &Root, engine: Engine) -> Result<Option<String>> {
    let Some(current) = root.read(engine.file())? else {
        return Ok(None);
    };
    let undo = root
        .read(undo_path(engine))
        .ok()
        .flatten()
        .and_then(|text| serde_json::from_str::<Undo>(&text).ok());
    match undo.filter(|undo| undo.after == current) {
        Some(undo) => Ok(undo.before),
        None => engine.unwired(root, &current),
    }
}

fn is_packaged(root: &Root) -> bool {
    root.path("/usr/lib/tmpfiles.d/tfgpu.conf").exists()
}

impl Options {
    /// The engines that were named, else those that `otherwise` picks.
    fn engines(&self, otherwise: impl Fn(Engine) -> bool) -> Vec<Engine> {
        let wanted = |engine: &Engine| {
            if self.engines.is_empty() {
                otherwise(*engine)
            } else {
                self.engines.contains(engine)
            }
        };
        Engine::ALL.into_iter().filter(wanted).collect()
    }

    pub fn install(&self, config: Option<&Path>) -> Result<()> {
        let root = &Root::at(&self.root)?;
        let engines = self.engines(|engine| engine.is_found(root));
        if engines.is_empty() {
            return Err(Error::host(
                "found no Podman, Docker, CRI-O or containerd: install one, or name it",
            ));
        }
        let mut plan = Plan::new(root);
        let folder = place_programs(&mut plan)?;
        let mut steps = Vec::new();
        for (path, text, users) in SUPPORT.into_iter().filter(|_| !is_packaged(root)) {
            let needed = users.iter().any(|engine| engines.contains(engine));
            if needed
                && plan.set(path, Some(relocated(text, folder).into()), PUBLIC)?
                && path.ends_with(".service")
            {
                steps.push("systemctl enable --now tfgpu-nodes");
            }
        }
        for engine in engines {
            let after =
                engine.wired(root, &root.read(engine.file())?.unwrap_or_default(), folder)?;
            let undo = Undo {
                version: 1,
                before: original(root, engine)?,
                after,
            };
            if plan.set(engine.file(), Some(undo.after.clone().into()), PUBLIC)? {
                plan.set(&undo_path(engine), serde_json::to_vec(&undo).ok(), PRIVATE)?;
                steps.extend(engine.restart());
            }
        }
        steps.push("tfgpu doctor");
        self.finish(&plan, &steps)?;
        if root.is_live() && !self.dry_run {
            // Rootless users cannot create it.
            Ledger::open(&Config::salvage(config).state_dir)?;
        }
        Ok(())
    }

    pub fn uninstall(&self) -> Result<()> {
        let root = &Root::at(&self.root)?;
        let (engines, mut plan, mut steps) = (self.engines(|_| true), Plan::new(root), Vec::new());
        for engine in &engines {
            if plan.set(
                engine.file(),
                original(root, *engine)?.map(Vec::from),
                PUBLIC,
            )? {
                steps.extend(engine.restart());
            }
            plan.set(&undo_path(*engine), None, PRIVATE)?;
        }
        let stays = |engine: &Engine| !engines.contains(engine) && engine.wiring(root) != Ok(None);
        for (path, _, users) in SUPPORT.into_iter().filter(|_| !is_packaged(root)) {
            if !users.iter().any(stays) {
                plan.set(path, None, PUBLIC)?;
            }
        }
        self.finish(&plan, &steps)?;
        // What the admin wrote is theirs to change.
        let imported = containerd::imports(root)
            .unwrap_or_default()
            .into_iter()
            .map(|(file, _)| file);
        let others = [
            (Engine::Podman, podman::settings(root)),
            (Engine::CriO, cri_o::settings(root)),
            (Engine::Containerd, imported.collect()),
        ];
        for (engine, files) in others
            .into_iter()
            .filter(|(engine, _)| engines.contains(engine))
        {
            let names_us = |text: String| {
                text.lines()
                    .any(|line| line.contains("tfgpu") && !line.trim().starts_with('#'))
            };
            for file in files.iter().filter(|file| *file != engine.file()) {
                if root.read(file).ok().flatten().is_some_and(names_us) {
                    report::stderr(Error::host(format!(
                        "{file} also names tfgpu: take that out before removing the programs"
                    )));
                }
            }
        }
        Ok(())
    }

    fn finish(&self, plan: &Plan, steps: &[&str]) -> Result<()> {
        if !self.dry_run {
            plan.apply()?;
        }
        let done = if self.dry_run {
            plan.diff()
        } else {
            plan.summary()
        };
        report::stdout(match steps {
            _ if done.is_empty() => "Nothing to change.\n".into(),
            [] => done,
            _ if self.dry_run => done,
            _ => format!("{done}\nNow run:\n  {}\n", text::join(steps, "\n  ")),
        })
    }
}

/// The folder that engines are to run the programs from. `cargo install` leaves them in a home folder,
/// which root must not trust and other users cannot read, so from anywhere else they are copied.
fn place_programs(plan: &mut Plan) -> Result<&'static str> {
    let root = plan.root;
    let own = crate::host::programs::own_path()?;
    let in_place = PROGRAMS
        .iter()
        .all(|name| crate::host::programs::is_program(&root.path(format!("{PACKAGED}/{name}"))));
    if in_place && (is_packaged(root) || !root.is_live() || own.starts_with(PACKAGED)) {
        return Ok(PACKAGED);
    }
    for name in PROGRAMS {
        let source = own.with_file_name(name);
        let bytes = std::fs::read(&source).context(format!(
            "read {}, which belongs beside tfgpu",
            source.display()
        ))?;
        plan.set(&format!("{LOCAL}/{name}"), Some(bytes), PROGRAM)?;
    }
    Ok(LOCAL)
}
