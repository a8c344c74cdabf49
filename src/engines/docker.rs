//! Docker gets a runtime in `daemon.json`.

use super::{NAME, Root};
use crate::error::Result;
use crate::model::units::Parsed;
use serde::Serialize;
use serde_json::{Map, Value, json, ser::PrettyFormatter};

pub const FILE: &str = "/etc/docker/daemon.json";

fn parse(text: &str) -> Parsed<Map<String, Value>> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Ok(Map::new()),
        text => serde_json::from_str(text).map_err(|error| error.to_string()),
    }
}

/// Keeps the order of keys and the indent, and the whole text if nothing changes.
fn edit(text: &str, change: impl FnOnce(&mut Map<String, Value>) -> Parsed<()>) -> Parsed<String> {
    let before = parse(text)?;
    let mut after = before.clone();
    change(&mut after)?;
    if after == before {
        return Ok(text.to_owned());
    }
    let indent = text
        .lines()
        .find_map(|line| line.split_once('"').map(|(indent, _)| indent));
    let indent =
        indent.filter(|indent| !indent.is_empty() && indent.bytes().all(|c| b" \t".contains(&c)));
    let formatter = PrettyFormatter::with_indent(indent.unwrap_or("  ").as_bytes());
    let mut out = serde_json::Serializer::with_formatter(Vec::new(), formatter);
    after
        .serialize(&mut out)
        .map_err(|error| error.to_string())?;
    Ok(String::from_utf8_lossy(&out.into_inner()).into_owned() + "\n")
}

pub fn wired(text: &str, runtime: &str) -> Parsed<String> {
    edit(text, |settings| {
        let runtimes = settings.entry("runtimes").or_insert(Value::Null);
        if !runtimes.is_object() && !runtimes.is_null() {
            return Err("runtimes is not an object".into());
        }
        match &mut runtimes[NAME] {
            ours if ours.is_object() => ours["path"] = runtime.into(),
            ours => *ours = json!({"path": runtime}),
        }
        Ok(())
    })
}

pub fn unwired(text: &str) -> Parsed<String> {
    edit(text, |settings| {
        if settings
            .get("default-runtime")
            .is_some_and(|name| name == NAME)
        {
            settings.shift_remove("default-runtime");
        }
        let runtimes = settings.get_mut("runtimes").and_then(Value::as_object_mut);
        if runtimes
            .is_some_and(|runtimes| runtimes.shift_remove(NAME).is_some() && runtimes.is_empty())
        {
            settings.shift_remove("runtimes");
        }
        Ok(())
    })
}

pub fn settings(root: &Root) -> Result<Value> {
    parse(&root.read(FILE)?.unwrap_or_default())
        .map(Value::Object)
        .map_err(|why| root.unusable(FILE, &why))
}

pub fn wiring(root: &Root) -> Result<Option<String>> {
    Ok(settings(root)?["runtimes"][NAME]["path"]
        .as_str()
        .map(String::from))
}
