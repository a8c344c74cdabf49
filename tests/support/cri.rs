//! Starts pods through the CRI, as a kubelet does. A kubelet cannot run under the tests' systemd, which
//! has no cgroup controllers.

use super::engines::IMAGE;
use super::systemd::Booted;
use super::{Run, annotations, read, until, write};
use prost::Message;
use std::fs;

const SOCKET: &str = "/run/containerd/containerd.sock";
const LOGS: &str = "/var/log/pods";
/// A `NamespaceOption` for the node's network.
const HOST_NETWORK: [u8; 2] = [8, 2];

/// A protobuf field that holds a string or a message.
fn field(number: u32, parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &parts.concat(), &mut bytes);
    bytes
}

fn text(number: u32, text: &str) -> Vec<u8> {
    field(number, &[text.as_bytes()])
}

/// Returns the ID in the answer, if it has one.
fn call(booted: &Booted, method: &str, fields: &[&[u8]]) -> String {
    let message = fields.concat();
    let length = u32::try_from(message.len()).unwrap().to_be_bytes();
    write("/var/log/request", [&[0][..], &length, &message].concat());
    let headers = booted
        .command("curl -sS --noproxy * --http2-prior-knowledge -H content-type:application/grpc")
        .words("--data-binary @/var/log/request -o /var/log/answer -D -")
        .words(&format!(
            "--unix-socket {SOCKET} http://localhost/runtime.v1.RuntimeService/{method}"
        ))
        .ok();
    assert!(
        !headers.contains("grpc-message: ") || headers.contains("grpc-status: 0"),
        "{method}: {headers}"
    );
    String::decode(&fs::read("/var/log/answer").unwrap()[5..]).unwrap()
}

pub struct Pod {
    pub container: String,
    /// The line that its script has printed.
    pub said: String,
}

impl Pod {
    /// `request` is like `fraction=0.25`, and `handler` is empty for the default runtime.
    pub fn run(booted: &Booted, name: &str, handler: &str, request: &str, script: &str) -> Self {
        let mut sandbox = [
            field(1, &[&text(1, name), &text(2, name), &text(3, "default")]),
            text(3, LOGS),
            field(
                8,
                &[
                    &text(1, "kubepods.slice"),
                    &field(2, &[&field(1, &[&HOST_NETWORK])]),
                ],
            ),
        ]
        .concat();
        for (key, value) in annotations(request) {
            sandbox.extend(field(
                7,
                &[&text(1, &key), &text(2, value.as_str().unwrap())],
            ));
        }
        fs::create_dir_all(LOGS).unwrap();
        let pod = call(
            booted,
            "RunPodSandbox",
            &[&field(1, &[&sandbox]), &text(2, handler)],
        );

        let config = [
            field(1, &[&text(1, "main")]),
            field(2, &[&text(1, IMAGE)]),
            text(3, "/bin/sh"),
            text(3, "-c"),
            text(3, &format!("{script}; exec sleep inf")),
            text(11, name),
            field(15, &[&field(2, &[&field(3, &[&HOST_NETWORK])])]),
        ]
        .concat();
        let container = call(
            booted,
            "CreateContainer",
            &[
                &text(1, &pod),
                &field(2, &[&config]),
                &field(3, &[&sandbox]),
            ],
        );
        call(booted, "StartContainer", &[&text(1, &container)]);

        let log = format!("{LOGS}/{name}");
        until("it has spoken", || read(&log).ends_with('\n'));
        let said = read(&log).split_once(" F ").unwrap().1.trim().to_owned();
        Self { container, said }
    }
}
