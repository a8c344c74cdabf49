//! Checks of the engines, and of what else hands out GPUs through them.

use super::{Report, Verdict};
use crate::engines::runc::locate as real;
use crate::engines::{Engine, Root, SHARED_HOOKS, containerd, cri_o, docker, podman};
use crate::host::config::Config;
use crate::host::programs::is_program;
use crate::text::join;
use std::process::Command;

/// The first dotted number in `text`.
fn numbers(text: &str) -> Vec<u32> {
    let mut words = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    let dotted = words
        .find(|word| word.trim_matches('.').contains('.'))
        .unwrap_or_default();
    dotted
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect()
}

fn version(root: &Root, engine: Engine) -> Vec<u32> {
    // Another system's programs are not ours to run.
    let program = root.program(engine.program()).filter(|_| root.is_live());
    let said = program.and_then(|program| Command::new(program).arg("--version").output().ok());
    numbers(&String::from_utf8_lossy(
        &said.map(|said| said.stdout).unwrap_or_default(),
    ))
}

impl Report {
    pub(super) fn engines(&mut self, config: &Config, root: &Root) {
        let found: Vec<Engine> = Engine::ALL
            .into_iter()
            .filter(|engine| engine.is_found(root))
            .collect();
        if found.is_empty() {
            self.flag(
                Verdict::Warn,
                "engines",
                "none is found, so only tfgpu run works",
                "install Podman, Docker, CRI-O or containerd",
            );
        }
        for engine in &found {
            let (name, version) = (engine.name(), version(root, *engine));
            let least: &[u32] = [&[4][..], &[24], &[1], &[1, 6]][*engine as usize];
            let install = format!("tfgpu install {name}");
            let for_docker = *engine == Engine::Containerd
                && found.contains(&Engine::Docker)
                && root.program("kubelet").is_none();
            match engine.wiring(root) {
                _ if !version.is_empty() && version.as_slice() < least => self.flag(
                    Verdict::Fail,
                    name,
                    format!("version {} is too old", join(&version, ".")),
                    format!("upgrade it to {} or later", join(least, ".")),
                ),
                Err(error) => self.fail(name, &error),
                Ok(None) if for_docker => {
                    self.pass(name, "not wired, and it seems to serve only Docker")
                }
                Ok(None) => self.flag(Verdict::Fail, name, "not wired to tfgpu", install),
                Ok(Some(program))
                    if !is_program(&root.path(&program)) && root.program(&program).is_none() =>
                {
                    self.flag(
                        Verdict::Fail,
                        name,
                        format!("wired to {program}, which is missing"),
                        install,
                    );
                }
                Ok(Some(program)) => self.pass(
                    name,
                    format!("{} wired to {program}", join(&version, ".")).trim_start(),
                ),
            }
        }
        if root.is_live() && found.iter().any(|engine| *engine != Engine::Podman) {
            match (&config.runtime, real::find(config.runtime.as_deref(), None)) {
                (_, Err(error)) => self.fail("runtime", &error),
                (Some(named), Ok(used)) if real::locate(named).is_none() => self.flag(
                    Verdict::Fail,
                    "runtime",
                    format!(
                        "{} cannot be run, so {} is used",
                        named.display(),
                        used.display()
                    ),
                    "install it, or change runtime in the config file",
                ),
                (_, Ok(used)) => self.pass("runtime", used.display().to_string()),
            }
        }
    }

    pub(super) fn stray_hooks(&mut self, root: &Root) {
        let has_cri_o = Engine::CriO.is_found(root);
        let folders = cri_o::hooks_dir(root).unwrap_or_else(|_| vec![SHARED_HOOKS.into()]);
        let mut hooks = folders
            .iter()
            .flat_map(|folder| podman::precreate_hooks(root, folder));
        match hooks.find(|(_, program)| has_cri_o || program.ends_with("/tfgpu")) {
            Some((file, _)) => self.flag(
                Verdict::Fail,
                "hooks",
                format!("{file} is a precreate hook, and would stop CRI-O from starting"),
                format!(
                    "keep it in a folder that only Podman reads, such as {}",
                    podman::HOOKS
                ),
            ),
            None => self.pass("hooks", "no precreate hook is in CRI-O's way"),
        }
    }

    pub(super) fn rivals(&mut self, root: &Root) {
        let defaults = [
            (
                Engine::Docker,
                docker::settings(root)
                    .map(|settings| settings["default-runtime"].as_str().map(String::from)),
            ),
            (Engine::CriO, cri_o::default_runtime(root)),
            (Engine::Containerd, containerd::default_runtime(root)),
        ];
        let mut hook_folders = [podman::hooks_in_force(root), cri_o::hooks_dir(root)]
            .into_iter()
            .flatten()
            .flatten();
        let nvidias = |folder: &str, suffix| {
            root.list(folder, suffix).into_iter().find(|path| {
                path.rsplit('/')
                    .next()
                    .is_some_and(|name| name.contains("nvidia"))
            })
        };
        if let Some(socket) = nvidias("/var/lib/kubelet/device-plugins", ".sock") {
            let detail = format!("NVIDIA's device plugin ({socket}) hands out the same cards");
            self.flag(
                Verdict::Fail,
                "nvidia",
                detail,
                "keep the plugin off this node, or tfgpu cordon its cards",
            );
        } else if let Some((engine, _)) = defaults
            .into_iter()
            .find(|(_, name)| matches!(name, Ok(Some(name)) if name == "nvidia"))
        {
            let remedy = format!(
                "make runc or tfgpu the default runtime of {}",
                engine.name()
            );
            self.flag(
                Verdict::Fail,
                "nvidia",
                "NVIDIA's runtime is the default, and gives every CUDA image all cards",
                remedy,
            );
        } else if let Some(hook) = hook_folders.find_map(|folder| nvidias(&folder, ".json")) {
            self.flag(
                Verdict::Fail,
                "nvidia",
                "NVIDIA's hook gives every CUDA image all cards",
                format!("remove {hook}"),
            );
        } else if root.program("nvidia-container-runtime-hook").is_some()
            || ["/etc/cdi", "/run/cdi"]
                .into_iter()
                .any(|at| nvidias(at, "").is_some())
        {
            let detail = "its toolkit is installed: what --gpus or CDI hands out counts only once it is in use";
            self.flag(
                Verdict::Warn,
                "nvidia",
                detail,
                "ask with tfgpu's annotations instead",
            );
        } else {
            self.pass(
                "nvidia",
                "neither its toolkit nor its device plugin is here",
            );
        }
    }
}
