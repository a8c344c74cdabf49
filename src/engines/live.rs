//! Asks a running engine what it has loaded, which need not be what its files say.
//!
//! The daemons speak HTTP or gRPC on a socket. curl speaks both, so the program that runs as root at
//! every start needs no client for them.

use super::containerd::CGROUP_DRIVER;
use super::{Engine, RUNTIME_NAME, Root, cri_o, docker, toml};
use crate::text::{clip, plain};
use prost::Message;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

const TIMEOUT_SECONDS: &str = "20";
const MAX_COMPLAINT: usize = 300;

#[derive(Debug, Default)]
pub struct Loaded {
    /// The program of the engine's runtime `tfgpu`. Podman has no such runtime.
    pub program: Option<String>,
    /// The program, or else the name, of the engine's default runtime.
    pub default_runtime: String,
    /// Whether tfgpu's runtime has another cgroup driver than the default one.
    pub cgroup_driver_differs: bool,
}

/// Why an engine's state is not known.
#[derive(Debug)]
pub enum Unanswered {
    NotRunning,
    NeedsRoot,
    NeedsCurl,
    Failed(String),
}

type Answer<T> = Result<T, Unanswered>;

pub fn ask(engine: Engine, root: &Root) -> Answer<Loaded> {
    match engine {
        Engine::Podman => ask_podman(root),
        Engine::Docker => ask_docker(root),
        Engine::CriO => ask_cri_o(root),
        Engine::Containerd => ask_containerd(root, "/run/containerd/containerd.sock"),
        Engine::Rancher(_) => ask_containerd(root, "/run/k3s/containerd/containerd.sock"),
    }
}

fn ask_podman(root: &Root) -> Answer<Loaded> {
    let podman = root.program("podman").ok_or(Unanswered::NotRunning)?;
    let mut command = Command::new("timeout");
    command.arg(TIMEOUT_SECONDS).arg(podman);
    let info = json(&output(command.args(["info", "--format=json"]), &[])?)?;
    Ok(Loaded {
        default_runtime: text(&info["host"]["ociRuntime"]["path"]).unwrap_or_default(),
        ..Loaded::default()
    })
}

fn ask_docker(root: &Root) -> Answer<Loaded> {
    // systemd listens on the socket of a Docker that is stopped, and asking would start it.
    if !docker::is_running() {
        return Err(Unanswered::NotRunning);
    }
    let info = json(&output(&mut curl(root, "/run/docker.sock", "/info")?, &[])?)?;
    let default = text(&info["DefaultRuntime"]).unwrap_or_default();
    Ok(Loaded {
        program: text(&info["Runtimes"][RUNTIME_NAME]["path"]),
        default_runtime: text(&info["Runtimes"][&default]["path"]).unwrap_or(default),
        ..Loaded::default()
    })
}

fn ask_cri_o(root: &Root) -> Answer<Loaded> {
    let answer = output(&mut curl(root, "/run/crio/crio.sock", "/config")?, &[])?;
    let config = toml::parse(&String::from_utf8_lossy(&answer)).map_err(unreadable)?;
    let program_of = |handler: &str| {
        let path = [&cri_o::HANDLERS[..], &[handler, "runtime_path"]].concat();
        toml::string(toml::lookup(&config, &path))
    };
    let default = toml::string(toml::lookup(&config, &cri_o::DEFAULT_RUNTIME)).unwrap_or_default();
    Ok(Loaded {
        program: program_of(RUNTIME_NAME),
        default_runtime: program_of(&default).unwrap_or(default),
        ..Loaded::default()
    })
}

/// CRI's `StatusRequest`.
#[derive(Message)]
struct StatusRequest {
    #[prost(bool, tag = "1")]
    verbose: bool,
}

/// The part of CRI's `StatusResponse` that has the settings.
#[derive(Message)]
struct StatusResponse {
    #[prost(btree_map = "string, string", tag = "2")]
    info: BTreeMap<String, String>,
}

fn ask_containerd(root: &Root, socket: &str) -> Answer<Loaded> {
    // A gRPC message follows a byte that says whether it is compressed, and its length in four more.
    const PREFIX: [u8; 5] = [0, 0, 0, 0, 2];
    let request = [
        &PREFIX,
        &StatusRequest { verbose: true }.encode_to_vec()[..],
    ]
    .concat();
    let mut command = curl(root, socket, "/runtime.v1.RuntimeService/Status")?;
    command.args(["--http2-prior-knowledge", "--data-binary", "@-"]);
    command.args(["--header", "content-type: application/grpc"]);
    let answer = output(&mut command, &request)?;
    let Some(message) = answer.get(PREFIX.len()..) else {
        return Err(Unanswered::Failed("its CRI plugin is not loaded".into()));
    };
    let status = StatusResponse::decode(message).map_err(unreadable)?;
    let config = json(status.info.get("config").map_or(&[], String::as_bytes))?;

    let runtimes = &config["containerd"]["runtimes"];
    let name = text(&config["containerd"]["defaultRuntimeName"]).unwrap_or_default();
    let default = &runtimes[&name];
    let own = &runtimes[RUNTIME_NAME];
    let uses_systemd = |runtime| option(runtime, CGROUP_DRIVER) == true;
    let is_comparable = default["runtimeType"] == own["runtimeType"];
    Ok(Loaded {
        program: text(option(own, "BinaryName")),
        default_runtime: text(option(default, "BinaryName")).unwrap_or(name),
        cgroup_driver_differs: is_comparable && uses_systemd(own) != uses_systemd(default),
    })
}

/// containerd keeps each letter case of an option that it was given, and the one that sorts last wins.
fn option<'a>(runtime: &'a Value, key: &str) -> &'a Value {
    let options = runtime["options"].as_object().into_iter().flatten();
    let spellings = options.filter(|(name, _)| name.eq_ignore_ascii_case(key));
    let found = spellings.max_by_key(|(name, _)| *name);
    found.map_or(&Value::Null, |(_, value)| value)
}

fn curl(root: &Root, socket: &str, path: &str) -> Answer<Command> {
    UnixStream::connect(socket).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => Unanswered::NeedsRoot,
        _ => Unanswered::NotRunning,
    })?;
    let mut command = Command::new(root.program("curl").ok_or(Unanswered::NeedsCurl)?);
    // Neither a proxy in the env nor a .curlrc may send the request elsewhere.
    command.env_clear().arg("--disable");
    command.args([
        "--silent",
        "--show-error",
        "--fail",
        "--max-time",
        TIMEOUT_SECONDS,
    ]);
    command.args(["--unix-socket", socket, &format!("http://localhost{path}")]);
    Ok(command)
}

fn output(command: &mut Command, input: &[u8]) -> Answer<Vec<u8>> {
    let mut run = || {
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(input)?;
        drop(writer);
        command.stdin(Stdio::from(reader)).output()
    };
    let output = run().map_err(|error| Unanswered::Failed(error.to_string()))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaints = String::from_utf8_lossy(&output.stderr);
    Err(Unanswered::Failed(match complaints.trim().lines().last() {
        Some(last) => clip(&plain(last), MAX_COMPLAINT),
        None => output.status.to_string(),
    }))
}

fn json(answer: &[u8]) -> Answer<Value> {
    serde_json::from_slice(answer).map_err(unreadable)
}

fn unreadable(error: impl ToString) -> Unanswered {
    Unanswered::Failed(format!("its answer cannot be read: {}", error.to_string()))
}

/// `None` for an empty string too.
fn text(value: &Value) -> Option<String> {
    let text = value.as_str().filter(|text| !text.is_empty());
    text.map(String::from)
}
