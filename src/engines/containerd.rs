//! containerd gets a runtime in its CRI plugin's table.

use super::{NAME, Root, lookup, parse_toml, strings};
use crate::error::Result;
use crate::model::units::Parsed;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, value};

pub const FILE: &str = "/etc/containerd/config.toml";
const SHIM: &str = "io.containerd.runc.v2";
/// Others are dropped before the runtime sees them. The patterns heed letter case.
const ANNOTATIONS: [&str; 3] = [
    "tfgpu.*",
    "[Tt][Ff][Gg][Pp][Uu].*",
    crate::workload::oci::DEFAULT_CONTAINER,
];

fn version(document: &DocumentMut) -> i64 {
    document
        .get("version")
        .and_then(Item::as_integer)
        .unwrap_or(1)
}

/// The path of something in the table that holds the runtimes.
fn path<'a>(document: &DocumentMut, rest: &[&'a str]) -> Vec<&'a str> {
    let plugin = match version(document) {
        ..=1 => "cri",
        2 => "io.containerd.grpc.v1.cri",
        _ => "io.containerd.cri.v1.runtime",
    };
    [&["plugins", plugin, "containerd"], rest].concat()
}

fn get<'a>(document: &'a DocumentMut, rest: &[&str]) -> Option<&'a Item> {
    lookup(document, &path(document, rest))
}

/// The table at `rest`, made if it is absent.
fn table<'a>(document: &'a mut DocumentMut, rest: &[&str]) -> Parsed<&'a mut dyn TableLike> {
    path(document, rest).into_iter().try_fold(
        document.as_table_mut() as &mut dyn TableLike,
        |table, key| {
            if !table.contains_key(key) {
                let mut new = Table::new();
                new.set_implicit(true);
                table.insert(key, Item::Table(new));
            }
            table
                .get_mut(key)
                .and_then(Item::as_table_like_mut)
                .ok_or_else(|| format!("{key} is not a table"))
        },
    )
}

fn cri_is_off(document: &DocumentMut) -> bool {
    strings(document.get("disabled_plugins")).any(|name| name == "cri" || name.ends_with(".cri"))
}

pub fn has_cri_off(root: &Root) -> bool {
    root.toml(FILE).is_ok_and(|document| cri_is_off(&document))
}

/// The files that its config imports, in order. A pattern is taken to have one `*`, in the file's name.
pub fn imports(root: &Root) -> Result<Vec<(String, DocumentMut)>> {
    let (main, mut files) = (root.toml(FILE)?, Vec::new());
    for pattern in strings(main.get("imports")) {
        let pattern = std::path::Path::new(FILE)
            .with_file_name("")
            .join(pattern)
            .display()
            .to_string();
        match pattern
            .split_once('*')
            .and_then(|(start, end)| Some((start, start.rsplit_once('/')?.0, end)))
        {
            Some((start, folder, end)) => files.extend(
                root.list(folder, end)
                    .into_iter()
                    .filter(|file| file.starts_with(start)),
            ),
            None => files.push(pattern),
        }
    }
    files
        .into_iter()
        .filter(|file| file != FILE)
        .map(|file| root.toml(&file).map(|document| (file, document)))
        .collect()
}

/// A setting of the last file that has it.
fn last<'a>(
    main: &'a DocumentMut,
    imports: &'a [(String, DocumentMut)],
    rest: &[&str],
) -> Option<&'a Item> {
    imports
        .iter()
        .rev()
        .map(|(_, document)| document)
        .chain([main])
        .find_map(|document| lookup(document, &path(main, rest)))
}

/// In containerd 1, an import that has the plugin's table replaces all of it.
fn replacement<'a>(
    main: &DocumentMut,
    imports: &'a [(String, DocumentMut)],
) -> Option<&'a (String, DocumentMut)> {
    imports.iter().rfind(|(_, document)| {
        version(main) < 3 && lookup(document, &path(main, &[])[..2]).is_some()
    })
}

pub fn default_runtime(root: &Root) -> Result<Option<String>> {
    Ok(last(
        &root.toml(FILE)?,
        &imports(root)?,
        &["default_runtime_name"],
    )
    .and_then(Item::as_str)
    .map(String::from))
}

pub fn wired(text: &str, imports: &[(String, DocumentMut)], runtime: &str) -> Parsed<String> {
    let document = &mut parse_toml(text)?;
    if cri_is_off(document) {
        return Err("disabled_plugins lists cri, so it runs no pods".into());
    }
    if let Some((file, other)) = replacement(document, imports) {
        let advice = || {
            format!(
                "the imported {file} replaces its CRI table, so tfgpu's runtime belongs there: see docs/engines.md"
            )
        };
        return lookup(other, &path(document, &["runtimes", NAME]))
            .map(|_| text.to_owned())
            .ok_or_else(advice);
    }
    if document.is_empty() {
        // Every release from 1.3 on reads this one.
        document.insert("version", value(2));
    }
    let default = last(document, imports, &["default_runtime_name"])
        .and_then(Item::as_str)
        .unwrap_or("runc")
        .to_owned();
    // Before version 3, naming any runtime hides the built-in one.
    if version(document) < 3 && get(document, &["runtimes"]).is_none() {
        table(document, &["runtimes", "runc"])?.insert("runtime_type", value(SHIM));
    }
    let systemd = last(
        document,
        imports,
        &["runtimes", &default, "options", "SystemdCgroup"],
    )
    .and_then(Item::as_bool);
    let listed: Vec<String> = strings(get(document, &["runtimes", NAME, "pod_annotations"]))
        .map(String::from)
        .collect();
    let missing = ANNOTATIONS
        .into_iter()
        .filter(|needed| !listed.iter().any(|has| has == needed));
    let annotations: Array = listed.iter().map(String::as_str).chain(missing).collect();

    let ours = table(document, &["runtimes", NAME])?;
    if !ours.contains_key("runtime_type") {
        ours.insert("runtime_type", value(SHIM));
    }
    if annotations.len() > listed.len() {
        ours.insert("pod_annotations", value(annotations));
    }
    let options = table(document, &["runtimes", NAME, "options"])?;
    if options.get("BinaryName").and_then(Item::as_str) != Some(runtime) {
        options.insert("BinaryName", value(runtime));
    }
    // A pod's cgroup is named for the kubelet's driver, which the default runtime already follows.
    if let Some(systemd) = systemd.filter(|_| !options.contains_key("SystemdCgroup")) {
        options.insert("SystemdCgroup", value(systemd));
    }
    Ok(document.to_string())
}

pub fn unwired(text: &str) -> Parsed<String> {
    let document = &mut parse_toml(text)?;
    if get(document, &["runtimes", NAME]).is_none() {
        return Ok(text.to_owned());
    }
    table(document, &["runtimes"])?.remove(NAME);
    if get(document, &["default_runtime_name"]).and_then(Item::as_str) == Some(NAME) {
        table(document, &[])?.remove("default_runtime_name");
    }
    Ok(document.to_string())
}

pub fn wiring(root: &Root) -> Result<Option<String>> {
    let (main, imports) = (root.toml(FILE)?, imports(root)?);
    let setting = |rest: &[&str]| match replacement(&main, &imports) {
        Some((_, other)) => lookup(other, &path(&main, rest)),
        None => last(&main, &imports, rest),
    };
    let passes = strings(setting(&["runtimes", NAME, "pod_annotations"]))
        .any(|pattern| pattern == "*" || ANNOTATIONS[..2].contains(&pattern));
    let program = setting(&["runtimes", NAME, "options", "BinaryName"]).and_then(Item::as_str);
    Ok(program.filter(|_| passes).map(String::from))
}
