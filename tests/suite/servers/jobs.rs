//! Users' jobs through a reboot, with nobody logged in afterwards.

use super::server;
use crate::support::engines::isolated_on;
use crate::support::systemd::Booted;
use crate::support::*;
use serde_json::Value;

const TRACE: &str = "/opt/test/trace";

fn tfgpu_as(booted: &Booted, user: &str, words: &str) -> std::process::Command {
    booted.command(&format!(
        "setpriv --reuid {user} --regid {user} --init-groups \
         env --chdir=/opt/test/{user} HOME=/opt/test/{user} tfgpu {words}"
    ))
}

/// Each job says who it runs as. If its name ends in `-cut`, its first attempt then never ends.
fn submit(booted: &Booted, user: &str, name: &str, flags: &str) {
    let script = format!(
        "echo {name} $(id -un) $(id -Gn) ${{PWD##*/}} >>{TRACE}
         case {name} in *-cut) ! mkdir {name} || sleep inf;; esac"
    );
    tfgpu_as(booted, user, &format!("submit --name {name} {flags} sh -c"))
        .arg(script)
        .ok();
}

fn jobs_of(booted: &Booted, user: &str) -> Value {
    json(&tfgpu_as(booted, user, "jobs --json").ok())
}

fn trace() -> Vec<String> {
    read(TRACE).lines().map(String::from).collect()
}

/// Ann's and Bob's first jobs are running, and two more of each wait for the whole GPU.
fn busy_server() -> (Host, Booted) {
    let (host, booted) = server(1);
    command("groupadd lab").ok();
    for user in ["ann", "bob"] {
        command("useradd --create-home --base-dir /opt/test --groups lab")
            .arg(user)
            .ok();
    }
    command("install -m 666 /dev/null").arg(TRACE).ok();
    booted.run("tfgpu install").ok();
    until("the monitor is running", || {
        json(&booted.run("tfgpu status --json").ok())["monitor"] == true
    });
    submit(&booted, "ann", "a-cut", "--fraction 0.5");
    submit(&booted, "bob", "b-cut", "--fraction 0.5 --retry 1");
    for (user, name) in [("bob", "b1"), ("bob", "b2"), ("ann", "a1"), ("ann", "a2")] {
        submit(&booted, user, name, "");
    }
    submit(&booted, "ann", "a3", "--after a-cut");
    until("both are asleep", || {
        ["ann/a-cut", "bob/b-cut"]
            .iter()
            .all(|mark| std::fs::exists(format!("/opt/test/{mark}")).unwrap())
    });
    write(TRACE, "");
    (host, booted)
}

fn assert_all_carry_on(booted: &Booted) {
    until("the waiting jobs have run", || trace().len() == 5);
    let expected = [
        "b1 bob bob lab bob",
        "a1 ann ann lab ann",
        "b2 bob bob lab bob",
        "a2 ann ann lab ann",
        "b-cut bob bob lab bob",
    ];
    assert_eq!(trace(), expected);
    until("the runners' services have ended", || {
        !booted
            .run("systemctl list-units --type=service")
            .ok()
            .contains("tfgpu's jobs")
    });
    assert_eq!(
        column(&jobs_of(booted, "ann"), "outcome"),
        ["lost", "ok", "ok", "skipped"]
    );
    assert_eq!(column(&jobs_of(booted, "bob"), "outcome"), ["ok"; 3]);
    assert_has(&tfgpu_as(booted, "ann", "logs a-cut").ok(), "was lost");
    booted.assert_no_unit_has_failed();
}

#[test]
#[ignore = "needs root and systemd"]
fn two_users_jobs_outlast_a_power_cut_in_their_order() {
    packages::build();
    isolated_on("v2", || {
        let (_host, booted) = busy_server();
        assert_all_carry_on(&booted.reboot());
    });
}

#[test]
#[ignore = "needs root and systemd"]
fn two_users_jobs_outlast_a_shutdown_in_their_order() {
    packages::build();
    isolated_on("v2", || {
        let (_host, booted) = busy_server();
        let booted = booted.shut_down_and_boot();
        assert_all_carry_on(&booted);
    });
}
