//! The programs and files that a package would provide, for a host that has no package.

use super::plan::{FileKind, Plan};
use super::services::Step;
use crate::engines::{Engine, GUARD, PACKAGED, Root, cri_o, podman, relocated};
use crate::error::{Error, Result};
use crate::host::logging::OrLog;
use crate::host::programs::{self, PROGRAM_PLACES, is_program};
use std::fs;
use std::path::Path;

const PROGRAMS: [&str; 2] = ["tfgpu", "tfgpu-runtime"];
const GUARD_TEXT: &str = include_str!("../../../hooks/guard/tfgpu-guard.json");
const SHARED_GUARD: &str = "/usr/share/containers/oci/hooks.d/tfgpu-guard.json";

struct SupportFile {
    /// The later ones are for a host whose `/usr` is read-only.
    places: &'static [&'static str],
    text: &'static str,
    needed_by: &'static [Engine],
}

/// One of the units in `packaging/systemd`.
macro_rules! unit {
    ($name:literal) => {
        SupportFile {
            places: &[
                concat!("/usr/local/lib/systemd/system/", $name),
                concat!("/etc/systemd/system/", $name),
            ],
            text: include_str!(concat!("../../../packaging/systemd/", $name)),
            needed_by: &Engine::ALL,
        }
    };
}

const FILES: [SupportFile; 7] = [
    SupportFile {
        places: &podman::HOOK_PLACES,
        text: include_str!("../../../hooks/podman/tfgpu.json"),
        needed_by: &[Engine::Podman],
    },
    SupportFile {
        places: &[SHARED_GUARD],
        text: GUARD_TEXT,
        needed_by: &[Engine::Podman, Engine::CriO],
    },
    SupportFile {
        places: &[
            "/usr/local/lib/tmpfiles.d/tfgpu.conf",
            "/etc/tmpfiles.d/tfgpu.conf",
        ],
        text: include_str!("../../../packaging/systemd/tmpfiles.conf"),
        needed_by: &Engine::ALL,
    },
    unit!("tfgpu-nodes.service"),
    unit!("tfgpu-monitor.service"),
    unit!("tfgpu-selftest.service"),
    unit!("tfgpu-selftest.timer"),
];

impl SupportFile {
    fn is_needed_by(&self, engines: &[Engine]) -> bool {
        self.needed_by.iter().any(|engine| engines.contains(engine))
    }

    fn is_for_every_host(&self) -> bool {
        self.needed_by == Engine::ALL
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
    let folder = root.place_among(&PROGRAM_PLACES).trim_end_matches("/tfgpu");
    for name in PROGRAMS {
        let source = own.with_file_name(name);
        let program = fs::read(&source).map_err(|error| {
            Error::host(format!("cannot read {} ({error})", source.display()))
                .with_remedy("put it in the same directory as tfgpu")
        })?;
        plan.set(
            &format!("{folder}/{name}"),
            Some(program),
            FileKind::Program,
        )?;
    }
    Ok(folder)
}

/// `folder` is where the programs are.
pub fn add_files(plan: &mut Plan, engines: &[Engine], folder: &str) -> Result<()> {
    if engines.contains(&Engine::CriO) {
        add_cri_os_guard(plan, folder)?;
    }
    if is_packaged(plan.root) {
        return Ok(());
    }
    for file in FILES
        .iter()
        .filter(|file| file.is_for_every_host() || file.is_needed_by(engines))
    {
        let path = plan.root.place_among(file.places);
        // Podman does without the guard there, and CRI-O has been given its own.
        if path == SHARED_GUARD && plan.root.is_read_only(path) {
            continue;
        }
        let text = relocated(file.text, folder);
        plan.set(path, Some(text.into()), FileKind::Settings)?;
    }
    Ok(())
}

/// A `hooks_dir` in CRI-O's settings replaces the directory that has the guard by default.
fn add_cri_os_guard(plan: &mut Plan, folder: &str) -> Result<()> {
    let path = format!("{}/{GUARD}", cri_o::guard_folder(plan.root)?);
    if path != SHARED_GUARD {
        plan.set(
            &path,
            Some(relocated(GUARD_TEXT, folder).into()),
            FileKind::Settings,
        )?;
    }
    Ok(())
}

fn remove_cri_os_guard(plan: &mut Plan) -> Result<()> {
    let folders = cri_o::hooks_in_force(plan.root).or_log("read CRI-O's hooks_dir");
    for folder in folders
        .into_iter()
        .flatten()
        .chain([cri_o::OWN_HOOKS.into()])
    {
        let path = format!("{}/{GUARD}", folder.trim_end_matches('/'));
        if path != SHARED_GUARD {
            remove(plan, &path)?;
        }
    }
    Ok(())
}

/// A file on a read-only file system is part of the host's image.
fn remove(plan: &mut Plan, path: &str) -> Result<()> {
    if !plan.root.is_read_only(path) {
        plan.set(path, None, FileKind::Settings)?;
    }
    Ok(())
}

/// An admin who does not want the monitor masks it.
pub fn start_units(plan: &mut Plan) {
    let mut steps = Vec::new();
    if !is_packaged(plan.root) {
        steps.extend(["daemon-reload", "enable tfgpu-nodes tfgpu-selftest"]);
    }
    steps.push("start tfgpu-nodes tfgpu-selftest.timer");
    let mask = plan
        .root
        .link_path("/etc/systemd/system/tfgpu-monitor.service");
    if !mask
        .read_link()
        .is_ok_and(|target| target == Path::new("/dev/null"))
    {
        if !is_packaged(plan.root) {
            // The monitor would go on running the program that has just been replaced.
            steps.push("try-restart tfgpu-monitor");
        }
        steps.push("enable --now tfgpu-monitor");
    }
    plan.next_steps
        .extend(steps.into_iter().map(Step::Systemctl));
}

/// The links that enable the units go with the files, because systemd cannot disable a unit that is gone.
fn stop_units(plan: &mut Plan) -> Result<()> {
    let mut was_enabled = false;
    for unit in ["nodes", "selftest", "monitor"] {
        let link = format!("/etc/systemd/system/multi-user.target.wants/tfgpu-{unit}.service");
        was_enabled |= plan.set(&link, None, FileKind::Link)?;
    }
    if was_enabled {
        let steps = ["stop tfgpu-monitor tfgpu-selftest.timer", "daemon-reload"];
        plan.next_steps.extend(steps.map(Step::Systemctl));
    }
    Ok(())
}

/// `is_everything` means that no engine was named. Only then do the units go, because jobs need them too.
pub fn remove_files(plan: &mut Plan, still_wired: &[Engine], is_everything: bool) -> Result<()> {
    if is_everything {
        stop_units(plan)?;
    }
    if !still_wired.contains(&Engine::CriO) {
        remove_cri_os_guard(plan)?;
    }
    if is_packaged(plan.root) {
        return Ok(());
    }
    for file in &FILES {
        if is_everything || !(file.is_for_every_host() || file.is_needed_by(still_wired)) {
            remove(plan, plan.root.place_among(file.places))?;
        }
    }
    Ok(())
}
