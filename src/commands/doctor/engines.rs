//! Checks of the engines, and of whatever else hands out GPUs through them.

use super::Checks;
use crate::engines::runc::locate;
use crate::engines::{Engine, Root, SHARED_HOOKS, cri_o, podman};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::programs::is_program;
use crate::text::join;
use std::process::Command;

pub fn check_engines(checks: &mut Checks, config: &Config, root: &Root) {
    let found: Vec<Engine> = Engine::ALL
        .into_iter()
        .filter(|engine| engine.is_found(root))
        .collect();
    if found.is_empty() {
        checks.warn(
            "engines",
            "none is found, so only tfgpu run works",
            "install Podman, Docker, CRI-O or containerd",
        );
    }
    for engine in &found {
        check_engine(checks, *engine, root);
    }
    // Every engine but Podman goes through the wrapper.
    if root.is_live() && found.iter().any(|engine| *engine != Engine::Podman) {
        check_runtime(checks, config);
    }
}

fn check_engine(checks: &mut Checks, engine: Engine, root: &Root) {
    let name = engine.name();
    let version = version(engine, root).unwrap_or_default();
    if !version.is_empty() && version.as_slice() < engine.least_version() {
        return checks.fail(
            name,
            format!("version {} is too old", join(&version, ".")),
            format!(
                "upgrade it to {} or later",
                join(engine.least_version(), ".")
            ),
        );
    }
    let install = format!("tfgpu install {name}");
    let program = match engine.wiring(root) {
        Ok(Some(program)) => program,
        Ok(None) if serves_only_docker(engine, root) => {
            return checks.pass(name, "not wired, and it seems to serve only Docker");
        }
        Ok(None) => return checks.fail(name, "not wired to tfgpu", install),
        Err(error) => return checks.fail_with(name, error),
    };
    if !is_program(&root.path(&program)) && root.program(&program).is_none() {
        return checks.fail(
            name,
            format!("wired to {program}, which is missing"),
            install,
        );
    }
    checks.pass(
        name,
        format!("{} wired to {program}", join(&version, ".")).trim_start(),
    );
}

fn serves_only_docker(engine: Engine, root: &Root) -> bool {
    engine == Engine::Containerd
        && Engine::Docker.is_found(root)
        && root.program("kubelet").is_none()
}

fn version(engine: Engine, root: &Root) -> Option<Vec<u32>> {
    // The programs of another system must not be run.
    if !root.is_live() {
        return None;
    }
    let output = Command::new(root.program(engine.program())?)
        .arg("--version")
        .output();
    let output = output.or_log(format_args!("ask {} for its version", engine.name()))?;
    first_dotted_number(&String::from_utf8_lossy(&output.stdout))
}

fn first_dotted_number(text: &str) -> Option<Vec<u32>> {
    let mut words = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    let dotted = words.find(|word| word.trim_matches('.').contains('.'))?;
    Some(
        dotted
            .split('.')
            .map_while(|part| part.parse().ok())
            .collect(),
    )
}

fn check_runtime(checks: &mut Checks, config: &Config) {
    let used = match locate::find(config.runtime.as_deref(), None) {
        Ok(used) => used,
        Err(error) => return checks.fail_with("runtime", error),
    };
    if let Some(named) = &config.runtime
        && locate::locate(named).is_none()
    {
        return checks.fail(
            "runtime",
            format!(
                "{} cannot be run, so {} is used",
                named.display(),
                used.display()
            ),
            "install it, or change runtime in the config file",
        );
    }
    checks.pass("runtime", used.display().to_string());
}

pub fn check_stray_hooks(checks: &mut Checks, root: &Root) {
    let folders = cri_o::hooks_in_force(root).or_log("read CRI-O's hooks_dir");
    let hooks = podman::precreate_hooks(root, &folders.unwrap_or(vec![SHARED_HOOKS.into()]));
    // Without CRI-O, other people's precreate hooks do no harm there.
    let has_cri_o = Engine::CriO.is_found(root);
    match hooks.iter().find(|hook| has_cri_o || hook.is_tfgpus()) {
        Some(hook) => checks.fail(
            "hooks",
            format!(
                "{} is a precreate hook, and would stop CRI-O from starting",
                hook.file
            ),
            format!(
                "keep it in a folder that only Podman reads, such as {}",
                podman::HOOKS
            ),
        ),
        None => checks.pass("hooks", "no precreate hook is in CRI-O's way"),
    }
}

/// NVIDIA's own tools hand out the same GPUs, and know nothing of the ledger.
pub fn check_nvidias_tools(checks: &mut Checks, root: &Root) {
    if let Some(socket) = nvidias_file(root, "/var/lib/kubelet/device-plugins", ".sock") {
        return checks.fail(
            "nvidia",
            format!("NVIDIA's device plugin ({socket}) hands out the same cards"),
            "keep the plugin off this node, or tfgpu cordon its cards",
        );
    }
    if let Some(engine) = Engine::ALL
        .into_iter()
        .find(|engine| defaults_to_nvidia(*engine, root))
    {
        return checks.fail(
            "nvidia",
            "NVIDIA's runtime is the default, and gives every CUDA image all cards",
            format!(
                "make runc or tfgpu the default runtime of {}",
                engine.name()
            ),
        );
    }
    if let Some(hook) = nvidias_hook(root) {
        return checks.fail(
            "nvidia",
            "NVIDIA's hook gives every CUDA image all cards",
            format!("remove {hook}"),
        );
    }
    if has_nvidias_toolkit(root) {
        return checks.warn(
            "nvidia",
            "its toolkit is installed: what --gpus or CDI hands out counts only once it is in use",
            "ask with tfgpu's annotations instead",
        );
    }
    checks.pass(
        "nvidia",
        "neither its toolkit nor its device plugin is here",
    );
}

/// The first file in `folder` that has "nvidia" in its name.
fn nvidias_file(root: &Root, folder: &str, suffix: &str) -> Option<String> {
    let mut files = root.list(folder, suffix).into_iter();
    files.find(|path| path.trim_start_matches(folder).contains("nvidia"))
}

fn defaults_to_nvidia(engine: Engine, root: &Root) -> bool {
    let default = engine
        .default_runtime(root)
        .or_log("read an engine's default runtime");
    default.flatten().as_deref() == Some("nvidia")
}

fn nvidias_hook(root: &Root) -> Option<String> {
    [podman::hooks_in_force(root), cri_o::hooks_in_force(root)]
        .into_iter()
        .flat_map(|folders| {
            folders
                .or_log("read an engine's hooks_dir")
                .unwrap_or_default()
        })
        .find_map(|folder| nvidias_file(root, &folder, ".json"))
}

fn has_nvidias_toolkit(root: &Root) -> bool {
    let mut cdi_folders = ["/etc/cdi", "/run/cdi"].into_iter();
    root.program("nvidia-container-runtime-hook").is_some()
        || cdi_folders.any(|folder| nvidias_file(root, folder, "").is_some())
}
