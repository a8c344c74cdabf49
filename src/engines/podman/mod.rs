//! Podman gets a drop-in file, because it forgets `--hooks-dir` when it restarts a container.

mod runtimes;

pub use runtimes::{default_runtime, without_default};

use super::{Root, SHARED_HOOKS, Wired, toml};
use crate::error::Result;
use crate::host::logging::OrLog;
use crate::host::users::Identity;
use serde_json::Value;
use std::env;

pub const FILE: &str = "/etc/containers/containers.conf.d/99-tfgpu.conf";
/// Where tfgpu's precreate hook may be. Only Podman may read these directories.
pub const HOOK_PLACES: [&str; 2] = [
    "/usr/share/tfgpu/hooks.d/tfgpu.json",
    "/etc/tfgpu/hooks.d/tfgpu.json",
];

/// The directory of tfgpu's precreate hook on this host.
pub fn own_hooks(root: &Root) -> &'static str {
    root.place_among(&HOOK_PLACES)
        .trim_end_matches("/tfgpu.json")
}

pub struct PrecreateHook {
    pub file: String,
    pub program: String,
}

impl PrecreateHook {
    pub fn is_tfgpus(&self) -> bool {
        self.program.ends_with("/tfgpu")
    }

    /// `None` for a hook of another stage, or a file that cannot be read.
    fn read(root: &Root, file: String) -> Option<Self> {
        let text = root.read_if_possible(&file)?;
        let hook: Value = serde_json::from_str(&text).or_log(format_args!("parse {file}"))?;
        if !hook["stages"].as_array()?.contains(&"precreate".into()) {
            return None;
        }
        let program = hook["hook"]["path"].as_str()?.to_owned();
        Some(Self { file, program })
    }
}

pub fn precreate_hooks(root: &Root, folders: &[String]) -> Vec<PrecreateHook> {
    folders
        .iter()
        .flat_map(|folder| root.list(folder, ".json"))
        .filter_map(|file| PrecreateHook::read(root, file))
        .collect()
}

/// In the order that Podman reads them.
pub fn files(root: &Root) -> Vec<String> {
    let mut files = vec![
        "/usr/share/containers/containers.conf".to_owned(),
        "/etc/containers/containers.conf".to_owned(),
    ];
    files.extend(root.list("/etc/containers/containers.conf.d", ".conf"));
    files
}

/// The files that this user's Podman reads, with the env that this process has.
fn files_of_this_user(root: &Root) -> Vec<String> {
    let mut files = files(root);
    let home = env::var("HOME").map(|home| home + "/.config");
    if let Ok(only) = env::var("CONTAINERS_CONF") {
        files = vec![only];
    } else if let Ok(config) = env::var("XDG_CONFIG_HOME").or(home)
        && !Identity::current().is_root()
    {
        let own = format!("{config}/containers/containers.conf");
        let drop_ins = root.list(&format!("{own}.d"), ".conf");
        files.push(own);
        files.extend(drop_ins);
    }
    files.extend(env::var("CONTAINERS_CONF_OVERRIDE"));
    files
}

/// Whether this user's Podman would run the hook. Their own settings may replace the host's.
pub fn serves_this_user(root: &Root) -> Result<bool> {
    let folders = hooks_dir_after(root, &files_of_this_user(root))?;
    Ok(precreate_hooks(root, &folders)
        .iter()
        .any(PrecreateHook::is_tfgpus))
}

/// Changes `folders` as one file's `hooks_dir` does.
fn apply_hooks_dir(root: &Root, file: &str, folders: &mut Vec<String>) -> Result<()> {
    let document = root.toml(file)?;
    let setting = toml::lookup(&document, &["engine", "hooks_dir"]);
    let Some(array) = setting.and_then(|item| item.as_array()) else {
        return Ok(());
    };
    if !array.iter().any(is_append_marker) {
        folders.clear();
    }
    folders.extend(toml::strings(setting));
    Ok(())
}

/// An array with `{append = true}` in it adds to the earlier value, and does not replace it.
fn is_append_marker(value: &toml_edit::Value) -> bool {
    let append = value
        .as_inline_table()
        .and_then(|table| table.get("append"));
    append.and_then(toml_edit::Value::as_bool) == Some(true)
}

fn hooks_dir_after(root: &Root, files: &[String]) -> Result<Vec<String>> {
    let mut folders = vec![SHARED_HOOKS.into()];
    for file in files {
        apply_hooks_dir(root, file, &mut folders)?;
    }
    Ok(folders)
}

pub fn hooks_in_force(root: &Root) -> Result<Vec<String>> {
    hooks_dir_after(root, &files(root))
}

/// Once the wrapper has been asked for, it stays until `uninstall`.
pub fn wired(root: &Root, with_wrapper: bool) -> Result<Wired> {
    let own_hooks = own_hooks(root);
    let (later, earlier): (Vec<String>, Vec<String>) = files(root)
        .into_iter()
        .filter(|file| file != FILE)
        .partition(|file| file.starts_with("/etc/") && file.as_str() > FILE);
    let mut folders = hooks_dir_after(root, &earlier)?;
    folders.retain(|folder| folder != own_hooks);
    folders.push(own_hooks.into());

    for file in &later {
        let mut overridden = folders.clone();
        apply_hooks_dir(root, file, &mut overridden)?;
        if !overridden.iter().any(|folder| folder == own_hooks) {
            return Err(root.unusable(
                file,
                &format!("it sets hooks_dir last, so it must list {own_hooks}"),
            ));
        }
    }
    let mut text = format!(
        "# Written by tfgpu install. It replaces any earlier hooks_dir, so run that again after changing one.\n\
         [engine]\nhooks_dir = {}\n",
        toml_edit::Array::from_iter(folders)
    );
    if with_wrapper {
        runtimes::check_default_is_known(root)?;
    } else if !runtimes::are_wrapped(root) {
        return Ok(Wired::new(text, []));
    }
    let runtimes = runtimes::wrapped(root, &earlier, &later)?;
    text += &runtimes.text;
    Ok(Wired::new(text, runtimes.programs))
}

pub fn wiring(root: &Root) -> Result<Option<String>> {
    let hooks = precreate_hooks(root, &hooks_in_force(root)?);
    let own = hooks.into_iter().find(PrecreateHook::is_tfgpus);
    Ok(own.map(|hook| hook.program))
}
