//! The programs and files that a package would provide, for a host that has no package.

use super::plan::{FileKind, Plan};
use crate::engines::{Engine, PACKAGED, Root, relocated};
use crate::error::{Error, Result};
use crate::host::programs::{self, is_program};
use std::fs;

const PROGRAMS: [&str; 2] = ["tfgpu", "tfgpu-runtime"];
const LOCAL: &str = "/usr/local/bin";

struct SupportFile {
    path: &'static str,
    text: &'static str,
    needed_by: &'static [Engine],
    /// What the admin must run once it is written.
    next_step: Option<&'static str>,
}

const FILES: [SupportFile; 5] = [
    SupportFile {
        path: "/usr/share/tfgpu/hooks.d/tfgpu.json",
        text: include_str!("../../../hooks/podman/tfgpu.json"),
        needed_by: &[Engine::Podman],
        next_step: None,
    },
    SupportFile {
        path: "/usr/share/containers/oci/hooks.d/tfgpu-guard.json",
        text: include_str!("../../../hooks/guard/tfgpu-guard.json"),
        needed_by: &[Engine::Podman, Engine::CriO],
        next_step: None,
    },
    SupportFile {
        path: "/usr/local/lib/tmpfiles.d/tfgpu.conf",
        text: include_str!("../../../packaging/systemd/tmpfiles.conf"),
        needed_by: &Engine::ALL,
        next_step: None,
    },
    SupportFile {
        path: "/usr/local/lib/systemd/system/tfgpu-nodes.service",
        text: include_str!("../../../packaging/systemd/tfgpu-nodes.service"),
        needed_by: &Engine::ALL,
        next_step: Some("systemctl enable --now tfgpu-nodes"),
    },
    SupportFile {
        path: "/usr/local/lib/systemd/system/tfgpu-monitor.service",
        text: include_str!("../../../packaging/systemd/tfgpu-monitor.service"),
        needed_by: &Engine::ALL,
        next_step: None,
    },
];

impl SupportFile {
    fn is_needed_by(&self, engines: &[Engine]) -> bool {
        self.needed_by.iter().any(|engine| engines.contains(engine))
    }
}

fn is_packaged(root: &Root) -> bool {
    root.path("/usr/lib/tmpfiles.d/tfgpu.conf").exists()
}

/// Returns the directory that engines are to run the programs from. `cargo install` leaves them in a
/// home directory, which root must not trust and other users cannot read, so they are copied.
pub fn place_programs(plan: &mut Plan) -> Result<&'static str> {
    let root = plan.root;
    let own = programs::own_path()?;
    let in_place = PROGRAMS
        .iter()
        .all(|name| is_program(&root.path(format!("{PACKAGED}/{name}"))));
    if in_place && (is_packaged(root) || !root.is_live() || own.starts_with(PACKAGED)) {
        return Ok(PACKAGED);
    }
    for name in PROGRAMS {
        let source = own.with_file_name(name);
        let program = fs::read(&source).map_err(|error| {
            Error::host(format!("cannot read {} ({error})", source.display()))
                .with_remedy("it belongs beside tfgpu")
        })?;
        plan.set(&format!("{LOCAL}/{name}"), Some(program), FileKind::Program)?;
    }
    Ok(LOCAL)
}

/// `folder` is where the programs are.
pub fn add_files(plan: &mut Plan, engines: &[Engine], folder: &str) -> Result<()> {
    if is_packaged(plan.root) {
        return Ok(());
    }
    for file in FILES.iter().filter(|file| file.is_needed_by(engines)) {
        let text = relocated(file.text, folder);
        if plan.set(file.path, Some(text.into()), FileKind::Settings)? {
            plan.next_steps.extend(file.next_step);
        }
    }
    Ok(())
}

/// What an admin who wants the monitor must run. It is optional, so `install` only offers it.
pub fn offer_monitor(plan: &mut Plan) {
    if monitor_is_enabled(plan.root) {
        // It runs the old program until then.
        plan.next_steps.push("systemctl try-restart tfgpu-monitor");
    } else {
        plan.next_steps
            .push("systemctl enable --now tfgpu-monitor    # optional: history and time limits");
    }
}

fn monitor_is_enabled(root: &Root) -> bool {
    root.path("/etc/systemd/system/multi-user.target.wants/tfgpu-monitor.service")
        .is_symlink()
}

pub fn remove_files(plan: &mut Plan, still_wired: &[Engine]) -> Result<()> {
    if still_wired.is_empty() && monitor_is_enabled(plan.root) {
        plan.next_steps
            .push("systemctl disable --now tfgpu-monitor");
    }
    if is_packaged(plan.root) {
        return Ok(());
    }
    for file in FILES.iter().filter(|file| !file.is_needed_by(still_wired)) {
        plan.set(file.path, None, FileKind::Settings)?;
    }
    Ok(())
}
