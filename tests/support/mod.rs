//! What the tests and the benchmarks share.

pub mod cap;
pub mod cluster;
pub mod cri;
pub mod docker;
pub mod driver;
pub mod engines;
pub mod exit;
pub mod host;
pub mod lab;
pub mod manual;
pub mod mig;
pub mod packages;
pub mod process;
pub mod quirk;
#[cfg(feature = "cluster")]
pub mod replay;
#[cfg(feature = "cluster")]
pub mod scheduling;
pub mod selftest;
mod signals;
mod syslog;
pub mod systemd;
mod terminal;
pub mod tmux;
mod version;

pub use driver::{Layout, OUTSIDER, QUARTER_MIB, Scenario};
pub use host::{FILES_PER_JOB, FILES_PER_LEASE, Host};
pub use process::{Background, Outcome, Run, command, sleeper, until};
pub use quirk::{Fabric, Quirk, Recovery, cuda, nvml};
pub use syslog::syslog_during;
pub use terminal::Terminal;
pub use version::Version;

use serde_json::Value;
use std::path::{Path, PathBuf};

pub const TFGPU: &str = env!("CARGO_BIN_EXE_tfgpu");
pub const RUNTIME: &str = env!("CARGO_BIN_EXE_tfgpu-runtime");
pub const MIB: u64 = 1 << 20;

/// The path of a file in the repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The path of something that `.ci/install` provides. The test fails if it is missing.
pub fn tool(path: &str) -> PathBuf {
    let tools = std::env::var_os("TFGPU_TEST_TOOLS").unwrap_or("/var/cache/tfgpu-tests".into());
    let tool = Path::new(&tools).join(path);
    assert!(
        tool.exists(),
        "{} is missing: run .ci/install",
        tool.display()
    );
    tool
}

/// Writes a file, and creates the directories above it.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

pub fn write_program(path: impl AsRef<Path>, content: &str) {
    // Another process writes the file. If this one did, a child that another test forks at that
    // moment would hold it open, and running it would fail with "text file busy".
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    command("install -m 755 /dev/stdin")
        .arg(path.as_ref())
        .feed(content)
        .ok();
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(&path)
        .unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}

/// The name of the user who runs the tests.
pub fn own_user_name() -> String {
    command("id -un").ok().trim().to_owned()
}

pub fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// The items of a JSON array. The test fails on any other value, such as a field that is missing.
#[track_caller]
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        _ => panic!("expected a list, and found {value}"),
    }
}

/// A recorded spec whose request is replaced by one like `fraction=0.25;count=2`.
pub fn spec(name: &str, request: &str) -> Value {
    let mut spec = json(&read(repo(&format!("tests/fixtures/specs/{name}.json"))));
    let annotations = spec["annotations"].as_object_mut().unwrap();
    annotations.shift_remove("tfgpu.fraction");
    annotations.extend(self::annotations(request));
    spec
}

/// The annotations for a request like `fraction=0.25;count=2`.
pub fn annotations(request: &str) -> impl Iterator<Item = (String, Value)> {
    request
        .split(';')
        .filter_map(|pair| pair.split_once('='))
        .map(|(key, value)| (format!("tfgpu.{key}"), value.into()))
}

/// The value of a variable in a spec's env. The test fails if it is set twice.
pub fn env_of<'a>(spec: &'a Value, key: &str) -> Option<&'a str> {
    let mut values = items(&spec["process"]["env"])
        .iter()
        .filter_map(|entry| entry.as_str()?.strip_prefix(key)?.strip_prefix('='));
    let value = values.next();
    assert_eq!(values.next(), None, "{key} is set twice");
    value
}

/// What a spec mounts at `destination`.
pub fn source_of<'a>(spec: &'a Value, destination: &str) -> Option<&'a Path> {
    let mount = items(&spec["mounts"])
        .iter()
        .find(|mount| mount["destination"] == destination)?;
    mount["source"].as_str().map(Path::new)
}

/// One text field of each item in a JSON array. The test fails if an item lacks it.
#[track_caller]
pub fn column<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    let mut texts = Vec::new();
    for item in items(list) {
        let Some(text) = item[key].as_str() else {
            panic!("expected the text {key:?} in {item}");
        };
        texts.push(text);
    }
    texts
}

/// The paths of a spec's devices, followed by the destinations of its mounts.
pub fn paths_in(spec: &Value) -> Vec<&str> {
    let mut paths = column(&spec["linux"]["devices"], "path");
    paths.extend(column(&spec["mounts"], "destination"));
    paths
}

#[track_caller]
pub fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}
