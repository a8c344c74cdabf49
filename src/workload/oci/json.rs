//! Reads and changes the JSON that engines write, within limits that bound the memory it takes.

use crate::error::{Error, Result};
use serde::Serialize;
use serde_json::{Map, Value};
use std::fmt::Display;

pub const MAX_BYTES: u64 = 16 << 20;
/// A parsed value can take 400 bytes where its text takes two. An engine's spec has about 1,500.
const MAX_VALUES: usize = 100_000;

pub fn parse(bytes: &[u8]) -> Result<Value> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(too_large());
    }
    check_value_count(bytes)?;
    serde_json::from_slice(bytes).map_err(invalid)
}

pub fn check_value_count(bytes: &[u8]) -> Result<()> {
    if count_values(bytes) > MAX_VALUES {
        let summary = format!("the container's spec has over {MAX_VALUES} JSON values");
        return Err(
            Error::request(summary).with_remedy("give it fewer variables, mounts and annotations")
        );
    }
    Ok(())
}

/// Counts without parsing. Outside strings, every value but the outermost follows `[`, `{` or `,`.
fn count_values(json: &[u8]) -> usize {
    let mut count = 0;
    let mut in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => {
                bytes.next();
            }
            b'[' | b'{' | b',' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

pub fn too_large() -> Error {
    Error::request(format!(
        "the container's spec is over {}MiB",
        MAX_BYTES >> 20
    ))
    .with_remedy("shorten its environment and annotations")
}

pub fn invalid(why: impl Display) -> Error {
    Error::request(format!("the container's spec is not valid ({why})"))
        .with_remedy("check what wrote its config.json")
}

/// A field's text. It is empty if the field is absent, or is not a string.
pub fn text<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap_or_default()
}

/// The array at `path`, which is made if it is absent.
pub fn array<'a>(root: &'a mut Value, path: &[&str]) -> Result<&'a mut Vec<Value>> {
    let mut value = root;
    for key in path {
        if value.is_null() {
            *value = Value::Object(Map::new());
        }
        let object = value.as_object_mut().ok_or_else(|| wrong_type(path))?;
        value = object.entry(*key).or_insert(Value::Null);
    }
    if value.is_null() {
        *value = Value::Array(Vec::new());
    }
    value.as_array_mut().ok_or_else(|| wrong_type(path))
}

fn wrong_type(path: &[&str]) -> Error {
    invalid(format_args!("{} has the wrong type", path.join(".")))
}

/// Adds one of `oci-spec`'s types to the array at `path`.
pub fn push(root: &mut Value, path: &[&str], item: &impl Serialize) -> Result<()> {
    let end = array(root, path)?.len();
    insert(root, path, end, item)
}

/// `position` is at most the array's length.
pub fn insert(
    root: &mut Value,
    path: &[&str],
    position: usize,
    item: &impl Serialize,
) -> Result<()> {
    let item = serde_json::to_value(item)
        .map_err(|error| Error::host(format!("cannot write a host path into the spec: {error}")))?;
    array(root, path)?.insert(position, item);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_outside_strings_only() {
        for (json, expected) in [
            ("[0,0,0]", 3),
            (r#"{"a":[1,2],"b":{"c":3}}"#, 5),
            (r#"["[,{"]"#, 1),
            (r#"["\",","\\",1]"#, 3),
        ] {
            assert_eq!(count_values(json.as_bytes()), expected, "{json}");
        }
    }
}
