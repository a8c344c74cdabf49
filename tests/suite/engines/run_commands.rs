//! Engines' commands as people write them, behind `tfgpu run`. The host has no NVIDIA toolkit.

use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::*;
use crate::support::*;
use std::process::Command;

/// What a container says of its share. It lists the ledger too, to show that room is held once.
const REPORT: &str = "echo $TFGPU_GPUS $TFGPU_MEMORY_MIB $(ls /ledger | grep -c lease$)";

/// `tfgpu run LINE`, followed by what has the container report.
fn reporting(host: &Host, line: &str) -> Command {
    let ledger = host.path("state");
    let rest = format!(
        "--rm --network none -v {}:/ledger:ro {IMAGE} sh -c",
        ledger.display()
    );
    let mut command = with_docker_tools(&format!("tfgpu run {line} {rest}"));
    command.arg(REPORT);
    command
}

fn report_of(host: &Host, gpus: &[usize], mib: u64) -> String {
    let uuids: Vec<&str> = gpus.iter().map(|index| host.uuid(*index)).collect();
    format!("{} {mib} 1\n", uuids.join(","))
}

#[test]
#[ignore = "needs root and Docker"]
fn the_toolkits_flags_become_the_request() {
    isolated(|| {
        let host = Host::installed(4);
        let _docker = Docker::new("");
        let whole = driver::CAPACITY;
        let cases: [(&str, &[usize], u64); 9] = [
            ("-- docker run --runtime nvidia --gpus all", &[0], whole),
            (
                "--fraction 0.25 -- docker run --gpus all",
                &[0],
                QUARTER_MIB,
            ),
            ("--count 3 -- docker run --gpus=all", &[0, 1, 2], whole),
            ("-- docker run --gpus 2", &[0, 1], whole),
            ("-- docker run --gpus device=2", &[2], whole),
            ("-- docker run --gpus \"device=1,3\"", &[1, 3], whole),
            ("--devices 2 -- docker run --gpus device=1,3", &[2], whole),
            ("-- docker run --device nvidia.com/gpu=3", &[3], whole),
            (
                "-- stdbuf -oL nice -n 3 docker -D container run",
                &[0],
                whole,
            ),
        ];
        for (line, gpus, mib) in cases {
            assert_eq!(
                reporting(&host, line).ok(),
                report_of(&host, gpus, mib),
                "{line}"
            );
        }
        let all = reporting(&host, "-- docker run --gpus all").run();
        assert_has(&all.stderr, "for more, write tfgpu run --count N");
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_jobs_name_passes_to_its_container_and_lasts_through_a_restart() {
    isolated(|| {
        let host = Host::installed(2);
        let docker = Docker::new("");
        for (flags, container) in [("--name sweep-1", "first"), ("", "second")] {
            let run = format!("docker run -d --network none --stop-timeout 0 --name {container}");
            with_docker_tools(&format!("tfgpu run {flags} -- {run} {IMAGE}")).ok();
        }
        assert_eq!(host.lease_names(), ["sweep-1", "second"]);
        docker.command("restart first").ok();
        with_docker_tools("tfgpu stop --grace 1s --name sweep-*").ok();
        assert_eq!(host.lease_names(), ["second"]);
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn arguments_after_the_image_reach_the_program_and_are_no_request() {
    isolated(|| {
        let host = Host::installed(2);
        let _docker = Docker::new("");
        let own = "--annotation tfgpu.count=2 --gpus 2";
        let line = format!("tfgpu run -- docker run --rm --network none {IMAGE} sh -c");
        let said = with_docker_tools(&line)
            .args(["echo $TFGPU_GPUS $*", "sh"])
            .words(own)
            .ok();
        assert_eq!(said, format!("{} {own}\n", host.uuid(0)));
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_command_whose_container_could_not_take_the_share_starts_nothing() {
    isolated(|| {
        let host = Host::installed(1);
        let docker = Docker::new("");
        docker
            .command(&format!("create --name old --network none {IMAGE}"))
            .ok();
        for (line, remedy) in [
            ("docker start old", "create the container with --annotation"),
            ("docker compose up", "give the service `annotations:"),
            (
                "docker -D compose run train",
                "give the service `annotations:",
            ),
            (
                "nerdctl run --gpus all IMAGE",
                "with --runtime tfgpu-runtime",
            ),
            (
                "flock /run/lock docker run -d IMAGE",
                "write flock … tfgpu run",
            ),
            ("docker run -d --runtime runc IMAGE", "leave the flag out"),
        ] {
            let line = format!("tfgpu run -- {}", line.replace("IMAGE", IMAGE));
            assert_has(&with_docker_tools(&line).run().exits(exit::INVALID), remedy);
        }
        assert_eq!(docker.command("ps -q").ok(), "");
        assert_eq!(host.ledger_files(), 0);
    });
}

/// Podman as `tfgpu install` leaves it, so that it needs no flags.
fn wired_podman(user: Option<&str>) {
    Podman::of_user(4, "crun", user);
    command("tfgpu install podman").ok();
}

#[test]
#[ignore = "needs root and Podman"]
fn under_podman_too_a_jobs_name_wins_over_its_containers() {
    isolated(|| {
        let host = Host::installed(2);
        wired_podman(None);
        for (flags, container) in [("--name mine", "first"), ("", "second")] {
            let run = format!("podman run -d --stop-timeout 0 --name {container} {IMAGE}");
            command(&format!("tfgpu run {flags} -- {run}")).ok();
        }
        assert_eq!(host.lease_names(), ["mine", "second"]);
        command("podman restart first").ok();
        assert!(host.lease_names().contains(&"mine".into()));
    });
}

#[test]
#[ignore = "needs root, Podman and the podman-docker package"]
fn a_docker_that_is_really_podman_gets_its_share() {
    isolated(|| {
        let host = Host::installed(2);
        wired_podman(None);
        let docker = tool("podman-docker/usr/bin/docker");
        let line = format!(
            "--fraction 0.25 -- {} run --gpus device=1",
            docker.display()
        );
        assert_eq!(
            reporting(&host, &line).ok(),
            report_of(&host, &[1], QUARTER_MIB)
        );
    });
}

#[test]
#[ignore = "needs root, Podman and sudo"]
fn another_users_podman_is_refused_with_a_form_that_works() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        wired_podman(Some("alice"));
        let refused = reporting(&host, "-- sudo -u alice podman run").run();
        assert_has(
            &refused.exits(exit::INVALID),
            "write sudo -u alice tfgpu run … -- podman run …",
        );

        let runtime_dir = format!("XDG_RUNTIME_DIR=/run/user/{}", add_user("alice").uid);
        let said = command(&format!("sudo -u alice {runtime_dir} tfgpu"))
            .args(reporting(&host, "-- podman run").get_args())
            .current_dir("/")
            .ok();
        assert_eq!(said, report_of(&host, &[0], driver::CAPACITY));
    });
}

/// Each flag in a client's help, with a value if it takes one. Podman names a value's type after one space.
fn flags_in(help: &str) -> Vec<String> {
    let mut flags = Vec::new();
    for line in help
        .lines()
        .filter(|line| line.starts_with("  -") || line.starts_with("      --"))
    {
        let usage = line.trim_start().split("  ").next().unwrap();
        let (names, others): (Vec<&str>, Vec<&str>) =
            usage.split(' ').partition(|word| word.starts_with('-'));
        let value = if others.is_empty() { "" } else { " 1" };
        flags.extend(
            names
                .iter()
                .map(|name| format!("{}{value}", name.trim_end_matches(','))),
        );
    }
    assert!(flags.len() > 50, "{help}");
    flags
}

/// If tfgpu were wrong about which flags take a value, it would take the wrong word for the image.
#[test]
#[ignore = "needs Docker's and Podman's clients"]
fn every_flag_of_the_real_clients_is_read_as_they_read_it() {
    let host = Host::new(2);
    write_program(host.path("podman"), "#!/bin/sh\necho \"$@\"\n");
    for client in [
        tool("docker/usr/bin/docker"),
        tool("podman5/bin/podman"),
        "/usr/bin/podman".into(),
    ] {
        for flag in flags_in(&Command::new(&client).words("run --help").ok()) {
            let line = format!(
                "run {flag} --annotation tfgpu.devices=1 IMAGE --annotation tfgpu.devices=0"
            );
            let said = host
                .tfgpu("run --")
                .arg(host.path("podman"))
                .words(&line)
                .run();
            assert!(
                said.stdout.contains(" --annotation=tfgpu.devices=1 "),
                "{flag}: {said:?}"
            );
        }
    }
}
