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
        let submit = |flags, script| submit_container(&host, flags, "docker run --rm", script);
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

/// `flags` are for `submit`, and `run` is the start of an engine's command.
fn submit_container(host: &Host, flags: &str, run: &str, script: &str) {
    let words = format!("tfgpu submit {flags} -- {run} --network none {IMAGE} sh -c");
    let mut submit = with_docker_tools(&words);
    submit.env("XDG_STATE_HOME", host.path("home-state"));
    submit.arg(script).ok();
}

#[test]
#[ignore = "needs root and Docker"]
fn a_job_has_the_outcome_of_its_detached_container() {
    isolated(|| {
        let host = Host::installed(1);
        let _docker = Docker::new("");
        let flags = "--name sweep --each pause=0,2 --each code=0,7";
        submit_container(
            &host,
            flags,
            "docker run -d --rm",
            "sleep {pause}; exit {code}",
        );
        host.submit("--name later --after sweep", "true");
        assert_eq!(host.outcomes("sweep"), ["ok", "failed", "ok", "failed"]);
        assert_has(&host.last_line_of("sweep:pause=2,code=7"), "exit code 7");
        assert_eq!(host.outcomes("later"), ["skipped"]);
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_job_lasts_through_the_restarts_of_its_container() {
    isolated(|| {
        let host = Host::installed(1);
        let docker = Docker::new("");
        let is_second_run = "test -e /ran || { touch /ran; exit 7; }";
        let run = "docker run --restart on-failure --name service";
        let script = format!("{is_second_run}; touch /again; sleep 600");
        // The first attempt finds the container's name taken, so that the lease which restarts is not the job's first.
        let create = format!("create --name service {IMAGE} true");
        docker.command(&create).ok();
        submit_container(&host, "--name service", run, &script);
        assert_eq!(host.outcomes("service"), ["failed"]);
        docker.command("rm service").ok();
        host.tfgpu("rerun service").ok();
        until("it has restarted", || {
            docker
                .command("exec service test -e /again")
                .run()
                .status
                .success()
        });
        assert_eq!(host.states("service"), ["running"]);

        let mut stop = with_docker_tools("tfgpu stop service --grace 0 --reason enough");
        stop.env("XDG_STATE_HOME", host.path("home-state")).ok();
        assert_eq!(host.outcomes("service"), ["stopped"]);
        assert_has(&host.last_line_of("service"), "by root: enough");
    });
}
