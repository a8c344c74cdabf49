//! Nodes' reports, which `tfgpu-cluster` reads here from a stand-in for the API server.

use super::{GIB, fixture};
use crate::support::driver::{CAPACITY, VERSION};
use crate::support::*;
use crate::upgrade::assert_includes;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};

/// Answers one request for the leases, which are these, and one for the pods, of which there are none.
fn serve(leases: Value) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().take(2).map(Result::unwrap) {
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let items = if request[0].contains("/leases") {
                leases.clone()
            } else {
                json!([])
            };
            let list = json!({"metadata": {}, "items": items});
            write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{list}").unwrap();
        }
    });
    address
}

/// What `tfgpu-cluster status` says of the node that published this report.
fn status_of_node(name: &str) -> Value {
    let report = read(fixture(name).join("report.json"));
    let address = serve(json!([{
        "metadata": {"name": "node", "annotations": {"tfgpu.report": report}},
        "spec": {"renewTime": "2200-01-01T00:00:00.000000Z", "leaseDurationSeconds": 60},
    }]));
    let config = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{address}")}}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    write(&file, config.to_string());
    let mut status = std::process::Command::new(env!("CARGO_BIN_EXE_tfgpu-cluster"));
    status.env_clear().env("KUBECONFIG", file.path());
    json(&status.words("status --json").ok())["node"].clone()
}

#[test]
fn a_nodes_report_has_its_gpus_leases_and_waiters() {
    for (fixture, limit) in [("e737293/report", "advisory"), ("ddffc2b/report", "capped")] {
        let shared = json!({
            "uuid": Scenario::idle(1).cards[0].uuid, "name": "NVIDIA A100-SXM4-80GB", "state": "ready",
            "capacity_bytes": CAPACITY * MIB, "promised_bytes": QUARTER_MIB * MIB,
            "used_bytes": 3 * GIB, "outside_bytes": GIB, "utilization_percent": 40,
        });
        let taken = json!({"index": 1, "promised_bytes": CAPACITY * MIB, "room_bytes": 0});
        let cordoned = json!({"state": "cordoned", "reason": "fan is broken"});
        let faulty = json!({
            "state": "unusable", "reason": "is in prohibited mode", "remedy": "run nvidia-smi -c DEFAULT on it",
        });
        let pod = json!({
            "name": "default/p/train", "pod": "004dfa70-4cf2-4ad0-a79e-a6b047a9d6f5", "limit": limit,
            "gpus": [{"index": 0, "share_bytes": QUARTER_MIB * MIB, "used_bytes": 2 * GIB}],
        });
        let job = json!({"name": "train", "user": "ann", "job": true, "limit": "whole"});
        let waiter =
            json!({"name": "next", "user": "bob", "place": 1, "request": {"devices": "1"}});
        let expected = json!({
            "driver": VERSION, "error": null, "gpus": [shared, taken, cordoned, faulty],
            "leases": [pod, job], "waiters": [waiter],
        });
        assert_includes(&status_of_node(fixture), &expected);
    }
}
