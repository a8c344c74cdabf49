//! Docker gets a runtime in `daemon.json`.

use super::{RUNTIME_NAME, Root, wrapped, wrapper_in};
use crate::error::{Context, Result};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Map, Serializer, Value, json};

pub const FILE: &str = "/etc/docker/daemon.json";
const DEFAULT_RUNTIME: &str = "default-runtime";

type Settings = Map<String, Value>;

fn parse(root: &Root, text: &str) -> Result<Settings> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Ok(Settings::new()),
        json => serde_json::from_str(json).map_err(|error| root.unusable(FILE, &error.to_string())),
    }
}

fn read(root: &Root) -> Result<Value> {
    let text = root.read(FILE)?.unwrap_or_default();
    parse(root, &text).map(Value::Object)
}

/// The file's new text. It keeps the keys' order and the indent, and all of `current` if nothing changed.
fn rewritten(root: &Root, current: &str, settings: &Settings) -> Result<String> {
    if *settings == parse(root, current)? {
        return Ok(current.to_owned());
    }
    let formatter = PrettyFormatter::with_indent(indent_of(current).as_bytes());
    let mut serializer = Serializer::with_formatter(Vec::new(), formatter);
    settings
        .serialize(&mut serializer)
        .context("write Docker's settings")?;
    Ok(String::from_utf8_lossy(&serializer.into_inner()).into_owned() + "\n")
}

/// What comes before the first key, if that is on a line of its own.
fn indent_of(text: &str) -> &str {
    match text.lines().find_map(|line| line.split_once('"')) {
        Some((indent, _)) if !indent.is_empty() && indent.trim_matches([' ', '\t']).is_empty() => {
            indent
        }
        _ => "  ",
    }
}

/// Whether the admin has registered tfgpu's wrapper under this name.
pub fn is_wrapper(root: &Root, runtime: &str) -> bool {
    let settings = read(root).unwrap_or_default();
    let path = settings["runtimes"][runtime]["path"].as_str();
    path.is_some_and(wrapped::is_wrapper)
}

pub fn wired(root: &Root, current: &str, folder: &str) -> Result<String> {
    let mut settings = parse(root, current)?;
    let runtimes = settings.entry("runtimes").or_insert(Value::Null);
    if !runtimes.is_object() && !runtimes.is_null() {
        return Err(root.unusable(FILE, "runtimes is not an object"));
    }
    let runtime = &mut runtimes[RUNTIME_NAME];
    if !runtime.is_object() {
        *runtime = json!({});
    }
    runtime["path"] = wrapper_in(folder).into();
    rewritten(root, current, &settings)
}

pub fn unwired(root: &Root, current: &str) -> Result<String> {
    let mut settings = parse(root, current)?;
    let default = settings.get(DEFAULT_RUNTIME).and_then(Value::as_str);
    if default.is_some_and(|name| name == RUNTIME_NAME || is_wrapper(root, name)) {
        settings.shift_remove(DEFAULT_RUNTIME);
    }
    if let Some(Value::Object(runtimes)) = settings.get_mut("runtimes") {
        let was_there = runtimes.shift_remove(RUNTIME_NAME).is_some();
        if was_there && runtimes.is_empty() {
            settings.shift_remove("runtimes");
        }
    }
    rewritten(root, current, &settings)
}

pub fn wiring(root: &Root) -> Result<Option<String>> {
    Ok(read(root)?["runtimes"][RUNTIME_NAME]["path"]
        .as_str()
        .map(String::from))
}

/// Its program, or else its name.
pub fn default_runtime(root: &Root) -> Result<String> {
    let settings = read(root)?;
    let name = settings[DEFAULT_RUNTIME].as_str().unwrap_or("runc");
    let program = settings["runtimes"][name]["path"].as_str();
    Ok(program.unwrap_or(name).to_owned())
}
