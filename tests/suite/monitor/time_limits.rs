//! `--time`, `tfgpu extend` and `reclaim.max_time`.

use crate::support::engines::{isolated, tfgpu_as};
use crate::support::*;
use nix::sys::signal::Signal;
use std::os::unix::process::ExitStatusExt;

const HOUR: u64 = 3600;

fn hours_left(host: &Host) -> Option<u64> {
    Some(host.leases()[0]["seconds_left"].as_u64()?.div_ceil(HOUR))
}

#[test]
fn a_job_is_warned_and_then_stopped_and_syslog_has_both() {
    let host = Host::new(1);
    host.configure_monitor("");
    let _monitor = host.monitor();
    let logged = syslog_during(&host, || {
        let job = host.tfgpu("run --time 2s --name brief sleep 600").run();
        assert_eq!(job.status.signal(), Some(Signal::SIGTERM as i32));
        let item = host.await_end("brief", "time_limit");
        assert!(item["seconds"].as_f64().unwrap() >= 2.0);
        let said = host.tfgpu("history").arg(item["id"].as_str().unwrap()).ok();
        assert_has(
            &said,
            "the monitor stopped it, because its time limit is 2s",
        );
        host.await_samples(5);
    });
    assert_has(&logged, " for brief: it will be stopped in ");
    assert_has(&logged, " for brief, because its time limit is 2s");
}

#[test]
fn a_time_limit_is_refused_unless_a_monitor_is_running() {
    let host = Host::new(1);
    host.configure_monitor("");
    let assert_refused = || {
        let job = host.tfgpu("run --time 1h --wait 5m true").run();
        for outcome in [
            job,
            host.ask("count=1;time=1h"),
            host.tfgpu("explain --time 1h").run(),
        ] {
            assert_has(
                &outcome.exits(exit::HOST_FAULT),
                "systemctl enable --now tfgpu-monitor",
            );
        }
    };
    assert_refused();
    host.tfgpu("monitor --once").ok();
    assert_refused();
    let monitor = host.monitor();
    host.tfgpu("run --time 1h true").ok();
    drop(monitor);
    assert_refused();
}

#[test]
fn the_hosts_limit_stops_no_start_but_fails_the_doctor_with_no_monitor() {
    let host = Host::new(1);
    host.configure_monitor("reclaim.max_time = '1h'");
    host.tfgpu("run true").ok();
    assert_has(
        &host.doctor().run().stdout,
        "FAIL monitor      it is not running",
    );
    let _monitor = host.monitor();
    assert_has(
        &host.doctor().run().stdout,
        "ok   monitor      it is running",
    );
    host.configure_monitor("reclaim.notify = '/no/such/program'");
    assert_has(
        &host.doctor().run().stdout,
        "FAIL monitor      reclaim.notify names",
    );
}

#[test]
fn time_can_be_added_to_work_that_runs_and_has_a_limit() {
    let host = Host::new(1);
    host.configure_monitor("reclaim.max_time = '8h'");
    let _monitor = host.monitor();
    let too_long = host.tfgpu("run --time 9h true").run();
    assert_has(
        &too_long.exits(exit::INVALID),
        "over this host's limit of 8h",
    );

    let id = host.detach("--time 2h");
    assert_has(
        &host.tfgpu("extend").args([&id[..4], "3h"]).ok(),
        "now has 5h in total",
    );
    assert_eq!(hours_left(&host), Some(5));
    host.tfgpu("stop").arg(&id).ok();
    let too_late = host.tfgpu("extend").args([&id, "1h"]).run();
    assert_has(&too_late.exits(exit::INVALID), "has already ended");

    let id = host.detach("");
    assert_eq!(hours_left(&host), Some(8));
    host.configure_monitor(&format!(
        "reclaim.max_time = '8h'\nreclaim.exempt = [{:?}]",
        own_user_name()
    ));
    assert_eq!(hours_left(&host), None);
    let unlimited = host.tfgpu("extend").args([&id, "1h"]).run();
    assert_has(&unlimited.exits(exit::INVALID), "has no time limit");
}

#[test]
fn a_limit_that_passes_while_the_monitor_is_down_is_kept_by_the_next_one() {
    let host = Host::new(2);
    host.configure_monitor("");
    let monitor = host.monitor();
    monitor.signal(Signal::SIGSTOP);
    let mut overdue = host.job("--name overdue --time 1ms");
    let mut extended = host.job("--name extended --time 1ms");
    drop(monitor);
    host.tfgpu("extend")
        .args([&host.id_of("extended"), "1h"])
        .ok();

    let said = host.tfgpu("monitor --once --dry-run").ok();
    assert_eq!(said.lines().count(), 1, "{said}");
    assert_has(&said, "/overdue) now, because its time limit");
    assert!(overdue.is_running());

    until("the old monitor's lock is free", || {
        host.tfgpu("monitor --once").run().status.success()
    });
    assert!(!overdue.is_running());
    assert!(extended.is_running());
    assert_eq!(host.history()[0]["reason"], "time_limit");
}

#[test]
fn a_restart_gives_no_more_time_and_needs_no_monitor() {
    let host = Host::new(1);
    host.configure_monitor("restart_grace = '5m'");
    let monitor = host.monitor();
    let spec = spec("podman-5", "count=1;time=1h");
    let marker = items(&spec["mounts"])
        .iter()
        .find(|mount| mount["destination"] == "/run/.containerenv");
    let container = marker.unwrap()["source"]
        .as_str()
        .unwrap()
        .rsplit('/')
        .nth(2)
        .unwrap();
    let start = || {
        let mut spec = spec.clone();
        spec["annotations"]["io.podman.annotations.autoremove"] = "FALSE".into();
        let edited = json(&host.precreate(&spec).ok());
        let process = sleeper();
        host.run_hook(&edited, "createRuntime", container, process.pid())
            .ok();
        (edited, process)
    };

    let (first, process) = start();
    let granted = json(&read(host.record_path(&first)))["granted"].clone();
    host.tfgpu("extend")
        .args([env_of(&first, "TFGPU_LEASE").unwrap(), "2h"])
        .ok();
    drop((process, monitor));
    host.run_hook(&first, "poststop", container, 0).ok();

    let (second, _process) = start();
    assert_eq!(hours_left(&host), Some(3));
    assert_eq!(
        json(&read(host.record_path(&second)))["first_granted"],
        granted
    );
}

#[test]
fn a_pod_is_told_of_kubernetess_own_limit() {
    let host = Host::new(1);
    let pod = host.precreate(&spec("containerd-1.7-container", "count=1;time=1h"));
    assert_has(&pod.exits(exit::INVALID), "activeDeadlineSeconds");
}

#[test]
fn short_jobs_use_the_gpus_that_a_large_waiter_holds_until_they_alone_are_in_its_way() {
    let host = Host::new(8);
    host.configure_monitor("restart_grace = '0s'");
    let _monitor = host.monitor();
    let endless: Vec<_> = (0..8).map(|_| host.start("memory=8GiB")).collect();
    let _large = host.job("--name large --count 8 --wait 5m");
    for request in ["", "--time 61m"] {
        let refusal = host
            .tfgpu(&format!("run --fraction 0.5 {request} true"))
            .run();
        assert_has(
            &refusal.exits(exit::NO_ROOM),
            "start now with --time 1h or less",
        );
    }
    host.tfgpu("run --fraction 0.5 --time 1h --wait 5m true")
        .ok();
    let short = host.job("--name short --fraction 0.5 --time 30m");
    let extension = host
        .tfgpu("extend")
        .args([&host.id_of("short"), "1m"])
        .run();
    assert_has(&extension.exits(exit::NO_ROOM), "only because it is short");

    drop(endless);
    host.tfgpu("run --fraction 0.1 --time 1m true")
        .run()
        .exits(exit::NO_ROOM);
    drop(short);
    until("the large job starts", || host.lease_names() == ["large"]);
}

#[test]
#[ignore = "needs root"]
fn root_can_extend_one_lease_past_the_hosts_limit_or_exempt_it() {
    isolated(|| {
        let host = Host::installed(3);
        host.open_ledger_to_all();
        host.configure_monitor("reclaim.max_time = '2h'");
        let _monitor = host.monitor();
        for name in ["long", "server", "usual"] {
            tfgpu_as(
                "ann",
                &format!("run --detach --name {name} --time 2h sleep 600"),
            )
            .ok();
        }
        let [long, server] = ["long", "server"].map(|name| host.id_of(name));
        let refused = |words: &str| tfgpu_as("ann", words).run().exits(exit::INVALID);
        assert_has(&refused("extend long 1h"), "ask the admin to extend it");
        assert_has(&refused("change long --time 3h"), "this host's limit is 2h");
        tfgpu_as("ann", "change usual --time 1h").ok();
        assert_has(&refused("extend usual 4h"), "add at most 1h");
        tfgpu_as("ann", "extend usual 1h").ok();
        assert_has(&refused("extend server forever"), "only root can exempt");

        host.tfgpu(&format!("extend {long} 8h")).ok();
        host.tfgpu(&format!("extend {server} forever")).ok();
        let hours = || {
            Vec::from_iter(host.leases().iter().map(|lease| {
                lease["seconds_left"]
                    .as_u64()
                    .map(|left| left.div_ceil(HOUR))
            }))
        };
        assert_eq!(hours(), [Some(10), None, Some(2)]);
        assert_eq!(host.leases()[1]["exempt"], true);

        // Its owner can neither ask for more, nor write it into the ledger.
        assert_has(&refused("extend long 1h"), "limit is 10h");
        write(host.path(&format!("state/{long}.extended")), "360000000");
        assert_eq!(hours()[0], Some(10));

        host.configure_monitor("reclaim.max_time = '1s'\nreclaim.notice = 0");
        host.await_end("usual", "time_limit");
        host.await_samples(5);
        assert_eq!(host.lease_names().len(), 2);
        host.tfgpu(&format!("change {server} --time 1h")).ok();
        assert_eq!(hours(), [Some(10), Some(1)]);

        // The job's next attempt has the usual limit.
        host.configure_monitor("reclaim.max_time = '2h'");
        tfgpu_as("ann", "stop long").ok();
        tfgpu_as("ann", "rerun long --time 2h").ok();
        until("it runs again", || host.leases().len() == 2);
        assert_has(&refused("extend long 1h"), "limit is 2h");
    });
}

#[test]
#[ignore = "needs root"]
fn a_user_cannot_extend_work_into_maintenance() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        host.configure_monitor("");
        let _monitor = host.monitor();
        host.tfgpu("cordon --all --at 3h").ok();
        tfgpu_as("ann", "run --detach --name a --time 1h sleep 600").ok();
        tfgpu_as("ann", "extend a 1h").ok();
        let refusal = tfgpu_as("ann", "extend a 1h").run().exits(exit::NO_ROOM);
        assert_has(&refusal, "closed for maintenance from");
        assert_eq!(hours_left(&host), Some(2));
    });
}
