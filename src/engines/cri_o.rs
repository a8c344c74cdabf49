//! CRI-O gets a drop-in file with a runtime handler, which is a copy of the default handler.

use super::inherit::{self, Inheritance};
use super::{GUARD, RUNTIME_NAME, Root, SHARED_HOOKS, Wired, toml, wrapped};
use crate::error::Result;
use toml_edit::{Array, DocumentMut, Item, Table, value};

pub const FILE: &str = "/etc/crio/crio.conf.d/50-tfgpu.conf";
/// Where CRI-O's own packages keep conmon, runc and crun.
pub const PRIVATE_PROGRAMS: &str = "/usr/libexec/crio";
/// The handler's `runtime_root`.
pub const STATE: &str = "/run/tfgpu-runtime";
/// The guard goes here if none of CRI-O's hook directories can take it.
pub const OWN_HOOKS: &str = "/etc/tfgpu/guard.d";
const DROP_IN: &str = include_str!("../../packaging/cri-o/50-tfgpu.conf");

const RUNTIME_TABLE: [&str; 2] = ["crio", "runtime"];
const HOOKS_DIR: [&str; 3] = ["crio", "runtime", "hooks_dir"];
pub(super) const DEFAULT_RUNTIME: [&str; 3] = ["crio", "runtime", "default_runtime"];
pub(super) const HANDLERS: [&str; 3] = ["crio", "runtime", "runtimes"];
const OWN_HANDLER: [&str; 4] = ["crio", "runtime", "runtimes", RUNTIME_NAME];
const PROGRAM: &str = "runtime_path";

const INHERITANCE: Inheritance = Inheritance {
    // Each of these would lead around the wrapper, or mix its containers with the default handler's.
    never: &[
        PROGRAM,
        "runtime_root",
        "platform_runtime_paths",
        "inherit_default_runtime",
    ],
    always: &[
        "runtime_type",
        "monitor_path",
        "monitor_cgroup",
        "monitor_exec_cgroup",
        "monitor_env",
    ],
};

/// In the order that CRI-O reads them.
pub fn files(root: &Root) -> Vec<String> {
    let mut files = vec!["/etc/crio/crio.conf".to_owned()];
    files.extend(root.list("/etc/crio/crio.conf.d", ""));
    files
}

/// The value from the last file that has it. A handler's table counts as one value.
fn last(root: &Root, path: &[&str]) -> Result<Option<Item>> {
    root.last_setting(&files(root), path)
}

fn handler(root: &Root, name: &str) -> Result<Option<Table>> {
    let path = [&HANDLERS[..], &[name]].concat();
    Ok(toml::to_table(last(root, &path)?.as_ref()))
}

/// A handler that may be built in. With no `runtime_path`, CRI-O looks for a program of its name.
fn handler_with_program(root: &Root, name: &str) -> Result<Table> {
    let mut table = handler(root, name)?.unwrap_or_default();
    if program_of(&table).is_empty() {
        table.insert(PROGRAM, value(name));
    }
    Ok(table)
}

fn program_of(handler: &Table) -> String {
    toml::string(handler.get(PROGRAM)).unwrap_or_default()
}

/// The handler that is the default when no file names one.
fn built_in_default(root: &Root) -> Result<&'static str> {
    const FIRST_WITH_CRUN: &[u32] = &[1, 31];
    let is_crun = match root.version_of("crio") {
        Some(version) => version.as_slice() >= FIRST_WITH_CRUN,
        None => handler(root, "crun")?.is_some() || root.program("crun").is_some(),
    };
    Ok(if is_crun { "crun" } else { "runc" })
}

fn default_name(root: &Root) -> Result<String> {
    match toml::string(last(root, &DEFAULT_RUNTIME)?.as_ref()) {
        Some(name) if !name.is_empty() => Ok(name),
        _ => Ok(built_in_default(root)?.into()),
    }
}

/// The handler to copy. `None` once tfgpu's own is the default.
fn model(root: &Root) -> Result<Option<Table>> {
    let name = default_name(root)?;
    if name == RUNTIME_NAME && handler(root, RUNTIME_NAME)?.is_some() {
        return Ok(None);
    }
    let default = handler_with_program(root, &name)?;
    let is_virtual_machine = toml::string(default.get("runtime_type")).as_deref() == Some("vm");
    if name == RUNTIME_NAME || is_virtual_machine {
        return handler_with_program(root, built_in_default(root)?).map(Some);
    }
    Ok(Some(default))
}

pub fn wired(root: &Root, current: &str, folder: &str) -> Result<Wired> {
    let unusable = |why: String| root.unusable(FILE, &why);
    let mut document = root.toml(FILE)?;
    if toml::lookup(&document, &OWN_HANDLER).is_none() {
        let gap = if current.is_empty() { "" } else { "\n" };
        document = toml::parse(&format!("{current}{gap}{DROP_IN}")).map_err(unusable)?;
    }
    let model = model(root)?;
    let own = toml::table(&mut document, &OWN_HANDLER).map_err(unusable)?;
    let runtime = model.as_ref().map(program_of);
    let program = wrapped::program(
        root,
        runtime.as_deref(),
        toml::string(own.get(PROGRAM)),
        folder,
    );
    toml::set_string(own, PROGRAM, &program);
    if let Some(model) = &model {
        INHERITANCE.apply(own, model);
    }

    // With an empty monitor_path, CRI-O looks for conmon only in its PATH.
    let conmon = format!("{PRIVATE_PROGRAMS}/conmon");
    let is_oci = toml::string(own.get("runtime_type")).is_none_or(|kind| kind == "oci");
    if is_oci
        && toml::string(own.get("monitor_path")).is_none_or(|path| path.is_empty())
        && root.path(&conmon).exists()
    {
        own.insert("monitor_path", value(conmon));
    }

    let mut folders = hooks_in_force(root)?;
    if guard_folder(root)? == OWN_HOOKS && !folders.iter().any(|folder| folder == OWN_HOOKS) {
        check_hooks_dir_is_ours_to_set(root)?;
        folders.push(OWN_HOOKS.into());
        let table = toml::table(&mut document, &RUNTIME_TABLE).map_err(unusable)?;
        table.insert("hooks_dir", value(Array::from_iter(folders)));
    }
    Ok(Wired::new(inherit::render(document), [program]))
}

fn check_hooks_dir_is_ours_to_set(root: &Root) -> Result<()> {
    for file in files(root).iter().filter(|file| file.as_str() > FILE) {
        if toml::lookup(&root.toml(file)?, &HOOKS_DIR).is_some() {
            let why = format!("it sets hooks_dir last, so it must list {OWN_HOOKS}");
            return Err(root.unusable(file, &why));
        }
    }
    Ok(())
}

/// The directory in which CRI-O finds the guard, or would.
pub fn guard_folder(root: &Root) -> Result<String> {
    let folders = hooks_in_force(root)?;
    let can_keep_it = |folder: &&String| {
        // A reboot empties /run.
        let is_volatile = folder.starts_with("/run/") || folder.starts_with("/var/run/");
        folder.starts_with('/') && !is_volatile && !root.is_read_only(folder)
    };
    let found = folders.iter().find(|folder| has_guard(root, folder));
    let chosen = found.or_else(|| folders.iter().find(can_keep_it));
    Ok(chosen
        .map_or(OWN_HOOKS, |folder| folder.trim_end_matches('/'))
        .to_owned())
}

pub fn has_guard(root: &Root, folder: &str) -> bool {
    root.path(format!("{folder}/{GUARD}")).exists()
}

/// `None` if nothing else is set in the file.
pub fn unwired(root: &Root) -> Result<Option<String>> {
    let mut document = root.toml(FILE)?;
    if let Some(handlers) = toml::existing_table(&mut document, &HANDLERS) {
        handlers.remove(RUNTIME_NAME);
    }
    toml::remove_if_equal(&mut document, &DEFAULT_RUNTIME, RUNTIME_NAME);
    remove_own_hooks_dir(&mut document);
    if has_only_empty_tables(document.as_item()) {
        return Ok(None);
    }
    Ok(Some(document.to_string()))
}

fn remove_own_hooks_dir(document: &mut DocumentMut) {
    let folders = toml::strings(toml::lookup(document, &HOOKS_DIR));
    if folders.last().is_some_and(|folder| folder == OWN_HOOKS)
        && let Some(table) = toml::existing_table(document, &RUNTIME_TABLE)
    {
        table.remove("hooks_dir");
    }
}

fn has_only_empty_tables(item: &Item) -> bool {
    match item.as_table_like() {
        Some(table) => table.iter().all(|(_, inner)| has_only_empty_tables(inner)),
        None => false,
    }
}

/// Another file's text without a default that names tfgpu. `None` if it has none.
pub fn without_default(root: &Root, file: &str) -> Result<Option<String>> {
    let mut document = root.toml(file)?;
    if !toml::remove_if_equal(&mut document, &DEFAULT_RUNTIME, RUNTIME_NAME) {
        return Ok(None);
    }
    Ok(Some(document.to_string()))
}

pub fn wiring(root: &Root) -> Result<Option<String>> {
    Ok(handler(root, RUNTIME_NAME)?.and_then(|own| toml::string(own.get(PROGRAM))))
}

/// The default handler's settings that tfgpu's lacks or contradicts.
pub fn differences(root: &Root) -> Result<Vec<String>> {
    let (Some(own), Some(model)) = (handler(root, RUNTIME_NAME)?, model(root)?) else {
        return Ok(Vec::new());
    };
    let mut keys = INHERITANCE.differences(&own, &model);
    if wrapped::differs(root, &program_of(&own), &program_of(&model)) {
        keys.push(PROGRAM.into());
    }
    Ok(keys)
}

pub fn hooks_in_force(root: &Root) -> Result<Vec<String>> {
    match last(root, &HOOKS_DIR)? {
        Some(folders) => Ok(toml::strings(Some(&folders))),
        None => Ok(vec![SHARED_HOOKS.into()]),
    }
}

/// The default runtime's program, or else its name.
pub fn default_runtime(root: &Root) -> Result<String> {
    let handler = handler_with_program(root, &default_name(root)?)?;
    Ok(program_of(&handler))
}
