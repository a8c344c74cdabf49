//! The two promises to those who use a released version: what they wrote against it keeps
//! working, and what it stored or started carries on.

mod interface;
mod jobs;
mod stored;
mod workloads;

use crate::support::engines::Podman;
use crate::support::*;
use serde_json::Value;

/// Podman, which finds the hook only through the files that `tfgpu install` writes.
fn wired_podman(host: &Host) -> Podman {
    let mut podman = Podman::new(4, "runc");
    podman.flags.clear();
    host.tfgpu("install podman").ok();
    podman
}

/// Checks that `actual` has every value that `expected` has, apart from ages. It may have more fields.
#[track_caller]
fn assert_includes(actual: &Value, expected: &Value) {
    assert!(
        includes(actual, expected),
        "expected {expected:#} in {actual:#}"
    );
}

fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected
            .iter()
            .filter(|(name, _)| *name != "age_seconds")
            .all(|(name, value)| actual.get(name).is_some_and(|found| includes(found, value))),
        (Value::Array(actual), Value::Array(expected)) => {
            let mut pairs = actual.iter().zip(expected);
            actual.len() == expected.len() && pairs.all(|(found, value)| includes(found, value))
        }
        _ => actual == expected,
    }
}
