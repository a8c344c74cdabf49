//! containerd gets a runtime in the table of its CRI plugin.

mod handler;
mod rancher;
mod settings;

pub use handler::CGROUP_DRIVER;
pub use rancher::Rancher;

use super::{RUNTIME_NAME, Root, Wired, inherit, is_nvidias, toml};
use crate::error::Result;
use settings::{DEFAULT_RUNTIME, File, Runtimes, Settings};
use toml_edit::value;

pub const FILE: &str = "/etc/containerd/config.toml";

/// What an engine's files say about its runtimes.
pub struct Written(Runtimes);

impl Written {
    pub fn read(root: &Root) -> Result<Self> {
        Ok(Self(settings(root)?.runtimes()))
    }

    /// For a containerd that has its settings elsewhere.
    pub fn read_file(root: &Root, path: &str) -> Result<Self> {
        Ok(Self(Settings::read(root, path, None)?.runtimes()))
    }

    pub fn wiring(&self) -> Option<String> {
        handler::wiring(&self.0)
    }

    pub fn differences(&self, root: &Root) -> Vec<String> {
        handler::differences(&self.0, root)
    }

    /// The runtime to be the default in place of tfgpu's. `None` if containerd's own choice, runc, will do.
    fn next_default(&self) -> Option<String> {
        let mut names = self.0.names();
        if names.iter().any(|name| name == "runc") {
            return None;
        }
        names.retain(|name| name != RUNTIME_NAME);
        names.into_iter().min_by_key(|name| is_nvidias(name))
    }

    /// The default runtime's program, or else its name.
    pub fn default_runtime(&self) -> String {
        let name = self.0.default_name();
        let program = self
            .0
            .get(&name)
            .and_then(|table| handler::binary_of(&table));
        program.filter(|path| !path.is_empty()).unwrap_or(name)
    }
}

fn settings(root: &Root) -> Result<Settings> {
    let version = root.version_of("containerd").unwrap_or_default();
    Settings::read(root, FILE, version.first().copied())
}

pub fn has_cri_off(root: &Root) -> bool {
    File::main(root, FILE).is_ok_and(|main| main.has_cri_off())
}

pub fn imported_files(root: &Root) -> Vec<String> {
    File::main(root, FILE).map_or_else(|_| Vec::new(), |main| main.imports(root))
}

pub fn wired(root: &Root, current: &str, folder: &str) -> Result<Wired> {
    let wired = add_runtime(settings(root)?, root, current, folder);
    wired.map_err(|why| root.unusable(FILE, &why))
}

fn add_runtime(
    settings: Settings,
    root: &Root,
    current: &str,
    folder: &str,
) -> std::result::Result<Wired, String> {
    if settings.main.has_cri_off() {
        return Err("disabled_plugins lists cri, so it runs no pods".into());
    }
    let runtimes = settings.runtimes();
    if let Some(File { path, .. }) = settings.replacement() {
        if runtimes.own().is_some() {
            return Ok(Wired::new(current, []));
        }
        return Err(format!(
            "the imported {path} replaces its CRI table, so tfgpu's runtime belongs there: see docs/engines.md"
        ));
    }
    let mut main = settings.main;
    if main.document.is_empty() {
        // Every release from 1.3 on reads this version.
        main.version = 2;
        main.document.insert("version", value(main.version));
    }
    // Before version 3, naming any runtime hides the built-in one.
    if main.version < 3 && main.get(&["runtimes"]).is_none() {
        let path = main.path_of(&["runtimes", "runc"]);
        toml::table(&mut main.document, &path)?.insert("runtime_type", value(handler::SHIM));
    }
    let path = main.path_of(&["runtimes", RUNTIME_NAME]);
    let program = handler::fill(
        toml::table(&mut main.document, &path)?,
        &runtimes,
        root,
        folder,
    )?;
    Ok(Wired::new(inherit::render(main.document), [program]))
}

pub fn unwired(root: &Root, current: &str) -> Result<String> {
    let mut main = File::main(root, FILE)?;
    let had_runtime = main.remove_own_runtime();
    let next = Written::read(root)
        .ok()
        .and_then(|written| written.next_default());
    let had_default = replace_default(&mut main, next.as_deref());
    if !had_runtime && !had_default {
        return Ok(current.to_owned());
    }
    Ok(main.document.to_string())
}

/// An imported file's text without a default that names tfgpu. `None` if it has none.
pub fn without_default(root: &Root, path: &str, written: &Written) -> Result<Option<String>> {
    let mut file = File::main(root, path)?;
    // An import need not give its version, so each version's table is tried.
    for version in 1..=3 {
        file.version = version;
        if replace_default(&mut file, written.next_default().as_deref()) {
            return Ok(Some(file.document.to_string()));
        }
    }
    Ok(None)
}

/// Returns whether the file named tfgpu as the default.
fn replace_default(file: &mut File, next: Option<&str>) -> bool {
    let path = file.path_of(&[DEFAULT_RUNTIME]);
    if !toml::remove_if_equal(&mut file.document, &path, RUNTIME_NAME) {
        return false;
    }
    let above = file.path_of(&[]);
    if let (Some(next), Some(table)) = (next, toml::existing_table(&mut file.document, &above)) {
        table.insert(DEFAULT_RUNTIME, value(next));
    }
    true
}
