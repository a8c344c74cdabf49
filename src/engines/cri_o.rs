//! CRI-O gets a drop-in file with a runtime handler.

use super::{RUNTIME_NAME, Root, SHARED_HOOKS, relocated, toml, wrapper_in};
use crate::error::Result;
use toml_edit::{DocumentMut, Item};

pub const FILE: &str = "/etc/crio/crio.conf.d/50-tfgpu.conf";
/// Where CRI-O's own packages keep conmon, runc and crun.
pub const PRIVATE_PROGRAMS: &str = "/usr/libexec/crio";
const DROP_IN: &str = include_str!("../../packaging/cri-o/50-tfgpu.conf");

const RUNTIME_TABLE: [&str; 2] = ["crio", "runtime"];
const HANDLERS: [&str; 3] = ["crio", "runtime", "runtimes"];
const OWN_HANDLER: [&str; 4] = ["crio", "runtime", "runtimes", RUNTIME_NAME];

/// In the order that CRI-O reads them.
pub fn files(root: &Root) -> Vec<String> {
    let mut files = vec!["/etc/crio/crio.conf".to_owned()];
    files.extend(root.list("/etc/crio/crio.conf.d", ""));
    files
}

/// The value from the last file that has the setting `key` in `table`.
fn last(root: &Root, table: &[&str], key: &str) -> Result<Option<Item>> {
    let path = [table, &[key]].concat();
    let mut found = None;
    for file in files(root) {
        if let Some(item) = toml::lookup(&root.toml(&file)?, &path) {
            found = Some(item.clone());
        }
    }
    Ok(found)
}

pub fn wired(root: &Root, current: &str, folder: &str) -> Result<String> {
    let mut document = root.toml(FILE)?;
    if let Some(handler) = toml::existing_table(&mut document, &OWN_HANDLER) {
        toml::set_string(handler, "runtime_path", &wrapper_in(folder));
        return Ok(document.to_string());
    }
    let monitor = toml_edit::Value::from(monitor_path(root)?);
    let handler = relocated(DROP_IN, folder)
        .replace("monitor_path = \"\"", &format!("monitor_path = {monitor}"));
    if current.is_empty() {
        return Ok(handler);
    }
    Ok(format!("{current}\n{handler}"))
}

/// The conmon that the other handlers use. If it is empty, CRI-O looks in its `PATH`.
fn monitor_path(root: &Root) -> Result<String> {
    let mut found = None;
    for file in files(root).into_iter().filter(|file| file != FILE) {
        found = monitor_in(&root.toml(&file)?).or(found);
    }
    let packaged = format!("{PRIVATE_PROGRAMS}/conmon");
    if found.is_none() && root.path(&packaged).exists() {
        return Ok(packaged);
    }
    Ok(found.unwrap_or_default())
}

fn monitor_in(document: &DocumentMut) -> Option<String> {
    let handlers = toml::lookup(document, &HANDLERS)?.as_table_like()?;
    handlers
        .iter()
        .find_map(|(_, handler)| toml::string(handler.get("monitor_path")))
}

/// `None` if nothing else is set in the file.
pub fn unwired(root: &Root) -> Result<Option<String>> {
    let mut document = root.toml(FILE)?;
    if let Some(handlers) = toml::existing_table(&mut document, &HANDLERS) {
        handlers.remove(RUNTIME_NAME);
    }
    if let Some(runtime) = toml::existing_table(&mut document, &RUNTIME_TABLE) {
        toml::remove_if_equal(runtime, "default_runtime", RUNTIME_NAME);
    }
    if has_only_empty_tables(document.as_item()) {
        return Ok(None);
    }
    Ok(Some(document.to_string()))
}

fn has_only_empty_tables(item: &Item) -> bool {
    match item.as_table_like() {
        Some(table) => table.iter().all(|(_, inner)| has_only_empty_tables(inner)),
        None => false,
    }
}

pub fn wiring(root: &Root) -> Result<Option<String>> {
    Ok(toml::string(
        last(root, &OWN_HANDLER, "runtime_path")?.as_ref(),
    ))
}

pub fn hooks_in_force(root: &Root) -> Result<Vec<String>> {
    match last(root, &RUNTIME_TABLE, "hooks_dir")? {
        Some(folders) => Ok(toml::strings(Some(&folders))),
        None => Ok(vec![SHARED_HOOKS.into()]),
    }
}

pub fn default_runtime(root: &Root) -> Result<Option<String>> {
    Ok(toml::string(
        last(root, &RUNTIME_TABLE, "default_runtime")?.as_ref(),
    ))
}
