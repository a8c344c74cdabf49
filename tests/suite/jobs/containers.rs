//! Containers have outcomes too, whether or not they are jobs.

use super::outcomes::in_history;
use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::*;
use crate::support::*;
use serde_json::json;
use std::process::Command;

fn monitored_host() -> (Host, Background) {
    let host = Host::installed(1);
    host.open_ledger_to_all();
    host.configure_monitor("");
    let mut monitor = host.tfgpu("monitor");
    monitor.env("PATH", with_docker_tools("printenv PATH").ok().trim());
    let monitor = monitor.start("");
    until("the monitor is running", || {
        host.status()["monitor"] == true
    });
    (host, monitor)
}

/// `shell` takes an engine's flags and a script.
fn check_history(host: &Host, shell: impl Fn(&str, &str) -> Command) {
    let known = host.history().len();
    for code in [0, 7] {
        let container = shell("--annotation tfgpu.memory=2GiB", &format!("exit {code}")).run();
        container.exits(code);
    }
    let ends = || {
        let new = host.history().split_off(known);
        Vec::from_iter(
            new.iter()
                .map(|item| json!([item["outcome"], item["exit_code"]])),
        )
    };
    until("history has both codes", || {
        ends() == [json!(["ok", 0]), json!(["failed", 7])]
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn history_has_the_code_of_a_docker_container() {
    isolated(|| {
        let (host, _monitor) = monitored_host();
        let docker = Docker::new("");
        check_history(&host, |flags, script| docker.shell(flags, script));
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn history_has_the_code_of_roots_and_of_a_rootless_podman_container() {
    isolated(|| {
        let (host, _monitor) = monitored_host();
        for user in [None, Some("ann")] {
            let podman = Podman::of_user(4, "runc", user);
            check_history(&host, |flags, script| podman.shell(flags, script));
        }
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_sweep_of_containers_is_named_retried_and_stopped_like_any_other() {
    isolated(|| {
        let (host, _monitor) = monitored_host();
        let _docker = Docker::new("");
        let submit = |flags: &str, script: &str| {
            let words =
                format!("tfgpu submit {flags} -- docker run --rm --network none {IMAGE} sh -c");
            let mut submit = with_docker_tools(&words);
            submit
                .env("XDG_STATE_HOME", host.path("home-state"))
                .arg(script)
                .ok()
        };
        submit(
            "--name sweep --each code=0,7 --retry 1",
            "echo $PYTHONUNBUFFERED; exit {code}",
        );
        assert_eq!(host.outcomes("sweep"), ["ok", "failed"]);
        assert_eq!(host.output_of("sweep:code=7"), "1\n1\n");
        assert_eq!(in_history(&host, "sweep:code=7"), json!(["failed", 7]));

        submit(
            "--name lasting --retry 1",
            "trap exit TERM; echo ready; sleep 600 & wait",
        );
        until("it is ready", || host.output_of("lasting") == "ready\n");
        let mut stop = with_docker_tools("tfgpu stop lasting --reason enough");
        stop.env("XDG_STATE_HOME", host.path("home-state")).ok();
        assert_eq!(host.states("lasting"), ["stopped"]);
        assert_has(&host.last_line_of("lasting"), "by root: enough");
    });
}
