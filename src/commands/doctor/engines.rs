//! Checks of the engines: what their files say, and what they have loaded.

use super::Checks;
use crate::engines::containerd::CGROUP_DRIVER;
use crate::engines::live::{self, Loaded, Unanswered};
use crate::engines::runc::locate;
use crate::engines::snaps::Snap;
use crate::engines::{Engine, Root, SHARED_HOOKS, cri_o, podman, wrapped};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::programs::is_program;
use crate::model::rules::Unannotated;
use crate::text::join;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// An engine that the host has.
pub struct Examined {
    pub engine: Engine,
    /// The default runtime according to its files.
    written_default: Option<String>,
    /// `None` for a system that is only mounted here.
    answer: Option<std::result::Result<Loaded, Unanswered>>,
}

impl Examined {
    pub fn all(root: &Root) -> Vec<Self> {
        let found = Engine::ALL
            .into_iter()
            .filter(|engine| engine.is_found(root));
        found.map(|engine| Self::read(engine, root)).collect()
    }

    fn read(engine: Engine, root: &Root) -> Self {
        let mut examined = Self {
            engine,
            written_default: None,
            answer: None,
        };
        if engine.serves_only_docker(root) {
            return examined;
        }
        examined.written_default = engine
            .default_runtime(root)
            .or_log("read an engine's default runtime");
        if root.is_live() {
            examined.answer = Some(live::ask(engine, root));
        }
        examined
    }

    /// The runtime that the engine has now, and then the one that it will have after a restart.
    pub fn default_runtimes(&self) -> impl Iterator<Item = &str> {
        let loaded = self.answer.iter().flatten();
        let now = loaded.map(|loaded| loaded.default_runtime.as_str());
        now.chain(self.written_default.as_deref())
    }

    fn defaults_to_wrapper(&self) -> bool {
        let default = self.default_runtimes().next().unwrap_or_default();
        wrapped::is_tfgpus(default)
    }
}

pub fn check_engines(checks: &mut Checks, config: &Config, root: &Root, engines: &[Examined]) {
    let snaps = Snap::found(root);
    if engines.is_empty() && snaps.is_empty() {
        checks.warn(
            "engines",
            "no container engine was found, so only tfgpu run works",
            "install Podman, Docker, CRI-O or containerd",
        );
    }
    for found in engines {
        check_engine(checks, config, root, found);
    }
    for snap in snaps {
        match snap.obstacle(root) {
            Some(obstacle) => checks.fail_with(snap.name(), obstacle),
            None => checks.pass(snap.name(), "its template names tfgpu-runtime"),
        }
    }
    if root.is_live() {
        for named in real_runtimes(engines, config, root) {
            check_runtime(checks, named.as_deref());
        }
    }
}

fn check_engine(checks: &mut Checks, config: &Config, root: &Root, found: &Examined) {
    let engine = found.engine;
    let name = engine.name();
    if engine.serves_only_docker(root) {
        return checks.pass(
            name,
            "not configured for tfgpu, but only Docker seems to use it",
        );
    }
    let version = root.version_of(engine.program()).unwrap_or_default();
    let (program, differences) = match working_wiring(found, &version, root) {
        Ok(wiring) => wiring,
        Err(error) => return checks.fail_with(name, error),
    };
    let wired = format!("{} uses {program}", join(&version, "."));
    match shortcoming(found, &differences, config) {
        Some((detail, remedy)) => checks.warn(
            name,
            format!("{}, but {detail}", wired.trim_start()),
            remedy,
        ),
        None => checks.pass(name, wired.trim_start()),
    }
}

/// The tfgpu program that the engine runs, and the settings in which its handler differs from the
/// default one. Fails if a GPU container would not start under the engine.
fn working_wiring(found: &Examined, version: &[u32], root: &Root) -> Result<(String, Vec<String>)> {
    let engine = found.engine;
    if !version.is_empty() && version < engine.least_version() {
        let least = join(engine.least_version(), ".");
        return Err(
            Error::host(format!("version {} is too old", join(version, ".")))
                .with_remedy(format!("upgrade it to {least} or later")),
        );
    }
    let needs_install =
        |why: String| Error::host(why).with_remedy(format!("tfgpu install {}", engine.name()));
    let Some(program) = engine.wiring(root)? else {
        return Err(needs_install("not configured for tfgpu".into()));
    };
    if !is_program(&root.path(&program)) && root.program(&program).is_none() {
        return Err(needs_install(format!(
            "configured to use {program}, which is missing"
        )));
    }
    let differences = engine.differences(root)?;
    if differences
        .iter()
        .any(|key| key.eq_ignore_ascii_case(CGROUP_DRIVER))
    {
        return Err(needs_install(
            "tfgpu's runtime has another cgroup driver than the default one".into(),
        ));
    }
    match &found.answer {
        Some(Ok(loaded)) => check_loaded(engine, loaded, &program, root)?,
        Some(Err(Unanswered::Failed(why))) => {
            return Err(Error::host(format!("it does not answer ({why})"))
                .with_remedy("look in its own log for the cause, and fix that first"));
        }
        _ => {}
    }
    Ok((program, differences))
}

fn check_loaded(engine: Engine, loaded: &Loaded, program: &str, root: &Root) -> Result<()> {
    // Podman has no daemon. It reads its files for each command, and each user can have their own.
    let Some(restart) = engine.restart() else {
        if wrapped::is_wrapper(&loaded.default_runtime) || podman::serves_this_user(root)? {
            return Ok(());
        }
        return Err(
            Error::host("this user's own containers.conf leaves tfgpu's hook out")
                .with_remedy(format!("add {} to its hooks_dir", podman::own_hooks(root))),
        );
    };
    let state = match &loaded.program {
        None => "has no runtime tfgpu".to_owned(),
        Some(other) if other != program => format!("still calls {other}"),
        Some(_) if loaded.cgroup_driver_differs => {
            "still gives tfgpu's pods another cgroup driver".into()
        }
        Some(_) => return Ok(()),
    };
    Err(Error::host(format!(
        "its files are right, but the running daemon {state}"
    ))
    .with_remedy(format!(
        "{restart}, and if that changes nothing, see which file the daemon is told to read"
    )))
}

/// What is still amiss with an engine that works, and the remedy.
fn shortcoming(
    found: &Examined,
    differences: &[String],
    config: &Config,
) -> Option<(String, String)> {
    let engine = found.engine;
    if !differences.is_empty() {
        let detail = format!("the default runtime differs in {}", join(differences, ", "));
        return Some((detail, format!("tfgpu install {}", engine.name())));
    }
    let (detail, remedy) = gain_from_wrapper(found, config).or_else(|| why_not_asked(found))?;
    Some((detail.into(), remedy.into()))
}

fn gain_from_wrapper(found: &Examined, config: &Config) -> Option<(&'static str, &'static str)> {
    if found.defaults_to_wrapper() {
        return None;
    }
    match found.engine {
        Engine::Podman => Some((
            "its default runtime lacks the wrapper, which podman exec, podman update and TFGPU_REQUEST need",
            "tfgpu install podman --wrapper",
        )),
        Engine::Docker => Some((
            "its default runtime lacks the wrapper, so a container without --runtime tfgpu gets no GPU",
            "tfgpu install docker --wrapper",
        )),
        _ if config.unannotated != Unannotated::Allow => Some((
            "the config key unannotated does not reach its default runtime",
            "make tfgpu its default runtime",
        )),
        _ => None,
    }
}

fn why_not_asked(found: &Examined) -> Option<(&'static str, &'static str)> {
    match found.answer.as_ref()?.as_ref().err()? {
        Unanswered::NotRunning => Some((
            "it does not seem to be running",
            "start it, and run this again",
        )),
        Unanswered::NeedsRoot => Some((
            "this user may not ask what it has loaded",
            "run this as root",
        )),
        Unanswered::NeedsCurl => Some(("it cannot be asked what it has loaded", "install curl")),
        Unanswered::Failed(_) => None,
    }
}

/// The runtimes that the daemons have the wrapper run. `None` stands for the wrapper's own choice.
fn real_runtimes(engines: &[Examined], config: &Config, root: &Root) -> BTreeSet<Option<PathBuf>> {
    let mut runtimes = BTreeSet::new();
    for Examined { engine, .. } in engines {
        let program = engine.wiring(root).ok().flatten();
        let named = program
            .and_then(wrapped::runtime_behind)
            .or(config.runtime.clone());
        match engine {
            Engine::Podman => {}
            // Rancher gives its runtimes a PATH with its own runc.
            Engine::Rancher(_) if named.is_none() => {}
            _ => {
                runtimes.insert(named);
            }
        }
    }
    runtimes
}

fn check_runtime(checks: &mut Checks, named: Option<&Path>) {
    let used = match locate::find(named, None) {
        Ok(used) => used,
        Err(error) => return checks.fail_with("runtime", error),
    };
    if let Some(named) = named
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
                "keep it in a directory that only Podman reads, such as {}",
                podman::own_hooks(root)
            ),
        ),
        None if has_cri_o && lacks_guard(root) => checks.warn(
            "hooks",
            "the guard is in none of CRI-O's hook directories, so a pod that forgets its runtimeClassName starts with no GPU",
            "tfgpu install cri-o",
        ),
        None => checks.pass("hooks", "no precreate hook is in CRI-O's way"),
    }
}

fn lacks_guard(root: &Root) -> bool {
    cri_o::hooks_in_force(root)
        .is_ok_and(|folders| !folders.iter().any(|folder| cri_o::has_guard(root, folder)))
}
