//! systemd would start a Quadlet service again, so nothing may count on stopping one.

use super::rules::{AMPLE_SAMPLES, IDLE_RULE, host_with};
use crate::support::*;
use serde_json::Value;

const CGROUP: &str = "/system.slice/llm.service/libpod-payload-a";

fn service_spec(request: &str) -> Value {
    let mut spec = spec("podman-5", request);
    spec["linux"]["cgroupsPath"] = CGROUP.into();
    spec
}

/// A test without root cannot put a process in the service's cgroup, so only the record says that it is there.
fn start_service(host: &Host, cgroup: &str) -> Background {
    let (spec, process) = host.start("count=1");
    host.edit_record(&spec, |record| {
        record["name"] = "service".into();
        record["cgroup"] = cgroup.into();
    });
    process
}

/// The guards keep the waiter from starting, and the monitor running.
fn host_with_a_waiter() -> (Host, [Background; 3]) {
    let host = Host::new(1);
    host.configure_monitor("");
    let monitor = host.monitor();
    let endless = host.job("--fraction 0.25");
    let waiter = host.job("--name large --count 1 --wait 5m");
    (host, [waiter, endless, monitor])
}

#[test]
fn a_service_does_not_pass_a_waiter_as_a_short_container_does() {
    let (host, _guards) = host_with_a_waiter();
    let request = "fraction=0.25;time=10m";
    let refusal = host.precreate(&service_spec(request)).exits(exit::NO_ROOM);
    assert_has(&refusal, "earlier requests are waiting in the queue");
    assert!(!refusal.contains("start now with tfgpu.time"), "{refusal}");
    assert_eq!(host.chosen(request), [0]);
}

#[test]
fn a_service_does_not_take_over_room_with_which_tfgpu_run_has_passed_a_waiter() {
    let (host, _guards) = host_with_a_waiter();
    write_program(host.path("podman"), "#!/bin/sh\nexec sleep 600\n");
    let engine = host.path("podman").display().to_string();
    let mut run = host.tfgpu("run --name client --fraction 0.25 --time 10m --");
    let _client = run.args([&engine, "run", "image"]).start("");
    until("the client has its room", || {
        host.lease_names().contains(&"client".into())
    });
    let request = format!("fraction=0.25;lease={}", host.id_of("client"));
    let refusal = host.precreate(&service_spec(&request)).exits(exit::NO_ROOM);
    assert_has(&refusal, "no time limit stops it");
}

#[test]
fn syslog_says_that_a_services_time_limit_is_not_kept() {
    let host = Host::new(1);
    host.configure_monitor("");
    let logged = syslog_during(&host, || {
        let _monitor = host.monitor();
        host.precreate(&service_spec("count=1;time=10m")).ok();
    });
    assert_has(&logged, "with no time limit, because systemd");
    assert_eq!(host.leases()[0].get("seconds_left"), None);
}

#[test]
fn a_waiter_gets_the_room_of_an_idle_job_and_not_that_of_a_service_which_is_idle_longer() {
    let host = host_with(2, IDLE_RULE);
    let _monitor = host.monitor();
    let mut service = start_service(&host, CGROUP);
    host.await_samples(AMPLE_SAMPLES);
    let _notebook = host.job("--name notebook");
    let _waiter = host.job("--wait 5m --name next");
    host.assert_reclaimed("notebook", "idle");
    until("the waiter starts", || {
        host.lease_names() == ["service", "next"]
    });
    assert!(service.is_running());
    assert!(host.notices("service").is_empty());
}

#[test]
fn stop_names_the_command_that_stops_the_unit() {
    const OF_A_USER: &str = "/user.slice/user@1.service/app.slice/llm.service/libpod-payload-a";
    for (cgroup, remedy) in [
        (CGROUP, "use systemctl stop 'llm.service'"),
        (OF_A_USER, "use systemctl --user stop 'llm.service'"),
    ] {
        let host = Host::new(1);
        let _service = start_service(&host, cgroup);
        let refusal = host.tfgpu("stop --name service").run();
        assert_has(&refusal.exits(exit::INVALID), remedy);
    }
}
