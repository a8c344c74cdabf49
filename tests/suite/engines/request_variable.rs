//! `TFGPU_REQUEST`, typed for a container or baked into its image.

use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::*;
use crate::support::*;
use std::process::Command;

const BAKED_IMAGE: &str = "localhost/baked";
const ALICES: &str = "TFGPU_REQUEST=memory=8GiB user=alice";

/// A host on which every container must name its owner, and Bob may hold only a tenth of a GPU.
fn strict_host() -> Host {
    let host = Host::installed(2);
    add_user("alice");
    add_user("bob");
    host.configure("require_user = true\nquota.users.bob = 0.1");
    host
}

/// `engine` runs a command of the engine.
fn assert_only_a_typed_owner_counts(host: &Host, engine: impl Fn(&str) -> Command) {
    let start = |variable: &str, rest: &str| {
        let mut run = engine("run -d --network none --stop-timeout 0 -e");
        run.arg(variable).words(rest).run()
    };
    start(ALICES, &format!("--name first {IMAGE}")).ok();
    let lease = host.leases().remove(0);
    assert_eq!([&lease["user"], &lease["name"]], ["alice", "first"]);
    assert_has(&engine("exec first env").ok(), "TFGPU_MEMORY_MIB=8192\n");

    engine(&format!("commit first {BAKED_IMAGE}")).ok();
    for (variable, flags, refusal) in [
        ("OTHER=1", "", "an image cannot name its owner"),
        ("OTHER=1", "--annotation tfgpu.user=bob", "bob's quota"),
        ("TFGPU_REQUEST=memory=9GiB user=bob", "", "bob's quota"),
        ("TFGPU_REQUEST=memory=9GiB", "", "to name its owner"),
    ] {
        let said = start(variable, &format!("{flags} {BAKED_IMAGE}")).fails();
        assert_has(&said, refusal);
    }
    start("TFGPU_REQUEST=", BAKED_IMAGE).ok();
    assert_eq!(host.leases().len(), 1);
    start("TFGPU_REQUEST=memory=4GiB user=bob", BAKED_IMAGE).ok();
    assert_eq!(host.leases()[1]["user"], "bob");
}

fn under_docker(settings: &str) {
    let host = strict_host();
    write("/etc/docker/daemon.json", settings);
    command("tfgpu install docker").ok();
    let docker = Docker::as_configured("");
    assert_only_a_typed_owner_counts(&host, |words| docker.command(words));
}

#[test]
#[ignore = "needs root and Docker"]
fn under_docker_an_image_cannot_name_its_owner() {
    isolated(|| under_docker("{}"));
}

#[test]
#[ignore = "needs root and Docker"]
fn nor_can_an_image_in_containerds_store() {
    isolated(|| under_docker(r#"{"features": {"containerd-snapshotter": true}}"#));
}

#[test]
#[ignore = "needs root and Podman"]
fn nor_can_an_image_under_podman() {
    isolated(|| {
        let host = strict_host();
        Podman::new(4, "runc");
        command("tfgpu install podman").ok();
        assert_only_a_typed_owner_counts(&host, |words| command(&format!("podman {words}")));
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn behind_tfgpu_run_it_is_part_of_the_request() {
    isolated(|| {
        let host = Host::installed(2);
        let _docker = Docker::new("");
        with_docker_tools("tfgpu run --count 2 -- docker run -d --network none -e")
            .args(["TFGPU_REQUEST=fraction=0,25 count=1", IMAGE])
            .ok();
        let status = host.status();
        assert_eq!(items(&status["leases"]).len(), 1);
        for gpu in items(&status["gpus"]) {
            assert_eq!(gpu["promised_bytes"], QUARTER_MIB * MIB);
        }
    });
}

#[test]
fn a_refusal_is_worded_for_the_variable() {
    let host = Host::new(1);
    for (request, code, expected) in [
        (
            "memory=90GiB",
            exit::NO_ROOM,
            "start now with memory=79.1GiB",
        ),
        ("memory=8", exit::INVALID, "(TFGPU_REQUEST='memory=8')"),
        (
            "autoload=no",
            exit::INVALID,
            "add fraction=0.25 for a share",
        ),
    ] {
        let mut spec = spec("docker-26", "");
        spec["process"]["env"] = serde_json::json!([format!("TFGPU_REQUEST={request}")]);
        assert_has(&host.precreate(&spec).exits(code), expected);
    }
}
