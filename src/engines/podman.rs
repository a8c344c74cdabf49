//! Podman gets a drop-in, because it forgets `--hooks-dir` when it restarts a container.

use super::{Root, SHARED_HOOKS, lookup, strings};
use crate::error::Result;
use serde_json::Value;

pub const FILE: &str = "/etc/containers/containers.conf.d/99-tfgpu.conf";
pub const HOOKS: &str = "/usr/share/tfgpu/hooks.d";

/// Its files, in order.
pub fn settings(root: &Root) -> Vec<String> {
    let fixed = [
        "/usr/share/containers/containers.conf",
        "/etc/containers/containers.conf",
    ]
    .map(String::from);
    [
        fixed.into(),
        root.list("/etc/containers/containers.conf.d", ".conf"),
    ]
    .concat()
}

/// `folders` once `files` have had their say.
fn hooks_dir(root: &Root, files: &[String], mut folders: Vec<String>) -> Result<Vec<String>> {
    for file in files {
        let document = root.toml(file)?;
        let listed = lookup(&document, &["engine", "hooks_dir"]);
        let Some(array) = listed.and_then(|item| item.as_array()) else {
            continue;
        };
        if !array.iter().any(|value| {
            value
                .as_inline_table()
                .and_then(|flags| flags.get("append")?.as_bool())
                == Some(true)
        }) {
            folders.clear();
        }
        folders.extend(strings(listed).map(String::from));
    }
    Ok(folders)
}

pub fn wired(root: &Root) -> Result<String> {
    let (later, earlier): (Vec<_>, Vec<_>) = settings(root)
        .into_iter()
        .filter(|file| file != FILE)
        .partition(|file| file.starts_with("/etc/") && file.as_str() > FILE);
    let mut folders = hooks_dir(root, &earlier, vec![SHARED_HOOKS.into()])?;
    folders.retain(|folder| folder != HOOKS);
    folders.push(HOOKS.into());
    for file in later.chunks(1) {
        if !hooks_dir(root, file, folders.clone())?
            .iter()
            .any(|folder| folder == HOOKS)
        {
            return Err(root.unusable(
                &file[0],
                &format!("it sets hooks_dir last, so it must list {HOOKS}"),
            ));
        }
    }
    Ok(format!(
        "# Written by tfgpu install. It replaces any earlier hooks_dir, so run that again after changing one.\n\
         [engine]\nhooks_dir = {}\n",
        toml_edit::Array::from_iter(folders)
    ))
}

/// Each hook file in `folder` whose stage is precreate, with its program.
pub fn precreate_hooks(root: &Root, folder: &str) -> Vec<(String, String)> {
    let read = |file: String| {
        let hook: Value = serde_json::from_str(&root.read(&file).ok()??).ok()?;
        let program = hook["hook"]["path"].as_str()?.to_owned();
        hook["stages"]
            .as_array()?
            .contains(&"precreate".into())
            .then_some((file, program))
    };
    root.list(folder, ".json")
        .into_iter()
        .filter_map(read)
        .collect()
}

pub fn hooks_in_force(root: &Root) -> Result<Vec<String>> {
    hooks_dir(root, &settings(root), vec![SHARED_HOOKS.into()])
}

pub fn wiring(root: &Root) -> Result<Option<String>> {
    let folders = hooks_in_force(root)?;
    let mut programs = folders
        .iter()
        .flat_map(|folder| precreate_hooks(root, folder))
        .map(|(_, program)| program);
    Ok(programs.find(|program| program.ends_with("/tfgpu")))
}
