//! containerd gets a runtime in the table of its CRI plugin.

use super::{RUNTIME_NAME, Root, toml, wrapper_in};
use crate::error::Result;
use crate::host::logging::OrLog;
use crate::model::request::DEFAULT_CONTAINER;
use std::path::Path;
use toml_edit::{Array, DocumentMut, Item, TableLike, value};

pub const FILE: &str = "/etc/containerd/config.toml";
const FOLDER: &str = "/etc/containerd";
const SHIM: &str = "io.containerd.runc.v2";
const DEFAULT_RUNTIME: &str = "default_runtime_name";
/// containerd drops the annotations that no pattern lists, and the patterns heed letter case.
const OWN_ANNOTATIONS: [&str; 2] = ["tfgpu.*", "[Tt][Ff][Gg][Pp][Uu].*"];

struct Import {
    file: String,
    document: DocumentMut,
}

/// The main file, and those that it imports.
struct Settings {
    main: DocumentMut,
    imports: Vec<Import>,
}

impl Settings {
    fn read(root: &Root) -> Result<Self> {
        let main = root.toml(FILE)?;
        let mut imports = Vec::new();
        for file in imports_of(root, &main) {
            let document = root.toml(&file)?;
            imports.push(Import { file, document });
        }
        Ok(Self { main, imports })
    }

    /// The value from the last file that has this setting.
    fn last(&self, setting: &[&str]) -> Option<&Item> {
        let path = path(&self.main, setting);
        let imported = self.imports.iter().rev().map(|import| &import.document);
        imported
            .chain([&self.main])
            .find_map(|document| toml::lookup(document, &path))
    }

    /// In containerd 1, an import that has the plugin's table replaces all of that table.
    fn replacement(&self) -> Option<&Import> {
        if version(&self.main) >= 3 {
            return None;
        }
        let table = ["plugins", plugin(&self.main)];
        self.imports
            .iter()
            .rfind(|import| toml::lookup(&import.document, &table).is_some())
    }

    /// The value that containerd will use.
    fn in_force(&self, setting: &[&str]) -> Option<&Item> {
        match self.replacement() {
            Some(import) => toml::lookup(&import.document, &path(&self.main, setting)),
            None => self.last(setting),
        }
    }

    fn in_main(&self, setting: &[&str]) -> Option<&Item> {
        toml::lookup(&self.main, &path(&self.main, setting))
    }

    fn table(&mut self, setting: &[&str]) -> std::result::Result<&mut dyn TableLike, String> {
        let path = path(&self.main, setting);
        toml::table(&mut self.main, &path)
    }

    /// The main file's new text.
    fn wired(mut self, current: &str, wrapper: &str) -> std::result::Result<String, String> {
        if is_cri_off(&self.main) {
            return Err("disabled_plugins lists cri, so it runs no pods".into());
        }
        if let Some(Import { file, .. }) = self.replacement() {
            if self.in_force(&["runtimes", RUNTIME_NAME]).is_some() {
                return Ok(current.to_owned());
            }
            return Err(format!(
                "the imported {file} replaces its CRI table, so tfgpu's runtime belongs there: see docs/engines.md"
            ));
        }
        if self.main.is_empty() {
            // Every release from 1.3 on reads this version.
            self.main.insert("version", value(2));
        }
        // Before version 3, naming any runtime hides the built-in one.
        if version(&self.main) < 3 && self.in_main(&["runtimes"]).is_none() {
            self.table(&["runtimes", "runc"])?
                .insert("runtime_type", value(SHIM));
        }
        self.add_runtime(wrapper)?;
        Ok(self.main.to_string())
    }

    /// Keeps whatever the admin has already set for it.
    fn add_runtime(&mut self, wrapper: &str) -> std::result::Result<(), String> {
        let default = toml::string(self.last(&[DEFAULT_RUNTIME])).unwrap_or("runc".into());
        let systemd = self
            .last(&["runtimes", &default, "options", "SystemdCgroup"])
            .and_then(Item::as_bool);

        let runtime = self.table(&["runtimes", RUNTIME_NAME])?;
        if !runtime.contains_key("runtime_type") {
            runtime.insert("runtime_type", value(SHIM));
        }
        pass_annotations(runtime);

        let options = self.table(&["runtimes", RUNTIME_NAME, "options"])?;
        toml::set_string(options, "BinaryName", wrapper);
        // A pod's cgroup is named for the kubelet's cgroup driver, which the default runtime follows.
        if let Some(systemd) = systemd
            && !options.contains_key("SystemdCgroup")
        {
            options.insert("SystemdCgroup", value(systemd));
        }
        Ok(())
    }
}

fn pass_annotations(runtime: &mut dyn TableLike) {
    let listed = toml::strings(runtime.get("pod_annotations"));
    let mut patterns = listed.clone();
    for needed in OWN_ANNOTATIONS.into_iter().chain([DEFAULT_CONTAINER]) {
        if !listed.iter().any(|pattern| pattern == needed) {
            patterns.push(needed.to_owned());
        }
    }
    if patterns != listed {
        runtime.insert("pod_annotations", value(Array::from_iter(patterns)));
    }
}

fn version(main: &DocumentMut) -> i64 {
    main.get("version").and_then(Item::as_integer).unwrap_or(1)
}

fn plugin(main: &DocumentMut) -> &'static str {
    match version(main) {
        ..=1 => "cri",
        2 => "io.containerd.grpc.v1.cri",
        _ => "io.containerd.cri.v1.runtime",
    }
}

/// Puts `plugins.CRI_PLUGIN.containerd` before `setting`.
fn path<'a>(main: &DocumentMut, setting: &[&'a str]) -> Vec<&'a str> {
    [&["plugins", plugin(main), "containerd"], setting].concat()
}

fn is_cri_off(main: &DocumentMut) -> bool {
    let disabled = toml::strings(main.get("disabled_plugins"));
    disabled
        .iter()
        .any(|name| name == "cri" || name.ends_with(".cri"))
}

/// In the order that containerd reads them.
fn imports_of(root: &Root, main: &DocumentMut) -> Vec<String> {
    let patterns = toml::strings(main.get("imports"));
    let files = patterns.iter().flat_map(|pattern| expand(root, pattern));
    files.filter(|file| file != FILE).collect()
}

/// A pattern is taken to have at most one `*`, which is in the file's name.
fn expand(root: &Root, pattern: &str) -> Vec<String> {
    let pattern = Path::new(FOLDER).join(pattern).display().to_string();
    let Some((start, end)) = pattern.split_once('*') else {
        return vec![pattern];
    };
    let (folder, _) = start.rsplit_once('/').unwrap_or_default();
    let mut files = root.list(folder, end);
    files.retain(|file| file.starts_with(start));
    files
}

fn main_file(root: &Root) -> DocumentMut {
    root.toml(FILE)
        .or_log("read containerd's settings")
        .unwrap_or_default()
}

pub fn has_cri_off(root: &Root) -> bool {
    is_cri_off(&main_file(root))
}

pub fn imported_files(root: &Root) -> Vec<String> {
    imports_of(root, &main_file(root))
}

pub fn default_runtime(root: &Root) -> Result<Option<String>> {
    Ok(toml::string(Settings::read(root)?.last(&[DEFAULT_RUNTIME])))
}

pub fn wired(root: &Root, current: &str, folder: &str) -> Result<String> {
    let wired = Settings::read(root)?.wired(current, &wrapper_in(folder));
    wired.map_err(|why| root.unusable(FILE, &why))
}

pub fn unwired(root: &Root, current: &str) -> Result<String> {
    let mut main = root.toml(FILE)?;
    let outer = path(&main, &[]);
    let runtimes = path(&main, &["runtimes"]);
    let removed =
        toml::existing_table(&mut main, &runtimes).and_then(|table| table.remove(RUNTIME_NAME));
    if removed.is_none() {
        return Ok(current.to_owned());
    }
    if let Some(table) = toml::existing_table(&mut main, &outer) {
        toml::remove_if_equal(table, DEFAULT_RUNTIME, RUNTIME_NAME);
    }
    Ok(main.to_string())
}

pub fn wiring(root: &Root) -> Result<Option<String>> {
    let settings = Settings::read(root)?;
    let patterns = toml::strings(settings.in_force(&["runtimes", RUNTIME_NAME, "pod_annotations"]));
    let passes_annotations = patterns
        .iter()
        .any(|pattern| pattern == "*" || OWN_ANNOTATIONS.contains(&pattern.as_str()));
    if !passes_annotations {
        return Ok(None);
    }
    Ok(toml::string(settings.in_force(&[
        "runtimes",
        RUNTIME_NAME,
        "options",
        "BinaryName",
    ])))
}
