//! What waiters do while they wait: sleep, watch for each other, and step aside when they cannot start.

use crate::support::engines::{add_user, as_user, isolated, isolated_on};
use crate::support::*;
use nix::sys::signal::Signal;

/// Jobs named `0`, `1` and so on, which log what they do.
fn queue(host: &Host, jobs: usize, request: &str) -> Vec<Background> {
    let mut waiters = Vec::new();
    for number in 0..jobs {
        let mut job = host.tfgpu(&format!(
            "run {request} --wait 5m --name {number} sleep 600"
        ));
        waiters.push(job.env("TFGPU_LOG", "debug").start(""));
        until("it waits", || host.waiters().len() > number);
    }
    waiters
}

fn readings(waiter: &Background) -> usize {
    waiter.stderr().matches("GPUs, and").count()
}

#[test]
fn only_the_oldest_waiter_reads_the_host_and_the_next_takes_over_from_it() {
    let host = Host::new(1);
    let running = host.job("");
    let mut waiters = queue(&host, 4, "");
    let before = readings(&waiters[0]);
    drop(host.job("--wait 5m"));
    until("the oldest has looked again", || {
        readings(&waiters[0]) > before
    });
    // Each of the others has read it only to find that it must wait.
    assert_eq!(Vec::from_iter(waiters[1..].iter().map(readings)), [1, 1, 1]);

    waiters.drain(..2);
    until("the third watches", || readings(&waiters[0]) > 1);
    assert_eq!(readings(&waiters[1]), 1);
    drop(running);
    until("the third runs", || host.lease_names() == ["2"]);
}

#[test]
fn the_queue_moves_on_while_its_watcher_is_suspended() {
    let host = Host::new(1);
    let running = host.job("");
    let mut waiters = queue(&host, 2, "");
    waiters[0].signal(Signal::SIGSTOP);
    drop(running);
    until("the second runs", || host.lease_names() == ["1"]);
    assert_eq!(host.status()["waiters"][0]["obstacle"], "not answering");
    waiters[0].signal(Signal::SIGCONT);
    waiters.pop();
    until("the first runs", || host.lease_names() == ["0"]);
}

#[test]
fn waiters_that_get_room_together_take_it_in_order() {
    let host = Host::new(4);
    let running = host.job("--count 4");
    let _waiters = queue(&host, 4, "");
    drop(running);
    until("all run", || host.leases().len() == 4);
    let leases = host.leases();
    let gpus = leases.iter().map(|lease| &lease["gpus"][0]["index"]);
    assert_eq!(Vec::from_iter(gpus), [0, 1, 2, 3]);
}

/// The freezer leaves no mark in `/proc/PID/stat`, as a signal does.
fn freeze(pid: u32, is_frozen: bool) {
    write("/sys/fs/cgroup/frozen/cgroup.procs", pid.to_string());
    write(
        "/sys/fs/cgroup/frozen/cgroup.freeze",
        u8::from(is_frozen).to_string(),
    );
}

#[test]
#[ignore = "needs root"]
fn a_frozen_waiter_is_passed_over_and_keeps_its_place() {
    isolated_on("v2", || {
        let host = Host::installed(1);
        let running = host.job("");
        let mut waiters = queue(&host, 3, "");
        freeze(waiters[0].pid(), true);
        drop(running);
        until("the second runs", || host.lease_names() == ["1"]);

        freeze(waiters[0].pid(), false);
        until("the first answers", || {
            host.status()["waiters"][0]["obstacle"].is_null()
        });
        waiters.remove(1);
        until("the first runs", || host.lease_names() == ["0"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_lone_frozen_waiter_keeps_no_gpu_from_a_direct_request() {
    isolated_on("v2", || {
        let host = Host::installed(1);
        let running = host.job("");
        let waiter = host.job("--wait 5m");
        freeze(waiter.pid(), true);
        drop(running);
        until("a request gets the GPU", || {
            host.ask("count=1").status.success()
        });
    });
}

#[test]
fn a_waiter_starts_on_a_driver_that_was_upgraded_under_it() {
    let mut host = Host::new(1);
    let running = host.job("");
    let _waiters = queue(&host, 1, "");
    host.upgrade_driver("999.1");
    // A package leaves no link under the old version's name.
    let old = format!("libnvidia-ml.so.{}", driver::VERSION);
    std::fs::remove_file(host.nvml_folder.join(old)).unwrap();
    command("ln -sf libnvidia-ml.so.999.1")
        .arg(host.nvml_folder.join("libnvidia-ml.so.1"))
        .ok();
    drop(running);
    until("it runs", || host.lease_names() == ["0"]);
}

#[test]
#[ignore = "needs root"]
fn a_waiter_that_alone_has_lost_the_driver_keeps_no_gpu_idle() {
    isolated(|| {
        let host = Host::installed(1);
        let running = host.job("");
        let stale = command("unshare -m tfgpu run --wait 5m --name stale sleep 600").start("");
        until("it waits", || host.waiters() == ["stale"]);
        let _second = host.job("--wait 5m --name second");
        let hide = format!("nsenter -m -t {} mount -t tmpfs none", stale.pid());
        command(&hide).arg(host.path("driver")).ok();
        drop(running);
        until("the second runs", || host.lease_names() == ["second"]);
        assert_eq!(host.waiters(), ["stale"]);
    });
}

fn queue_as(host: &Host, user: &str, request: &str) -> Background {
    let job = as_user(&add_user(user), "tfgpu")
        .words(&format!("run {request} --wait 5m --name {user} sleep 600"))
        .start("");
    until("it waits", || host.waiters().contains(&user.to_owned()));
    job
}

fn give_gpu_1_to(host: &Host, user: &str) {
    let node = host.path(&format!("driver{}", host.node(1)));
    command(&format!("chown {}", add_user(user).uid))
        .arg(&node)
        .ok();
    command("chmod 600").arg(&node).ok();
}

#[test]
#[ignore = "needs root"]
fn a_gpu_that_is_closed_to_the_oldest_waiter_goes_to_the_next() {
    isolated(|| {
        let host = Host::installed(2);
        host.open_ledger_to_all();
        give_gpu_1_to(&host, "bob");
        let _on_first = host.job("--devices 0 --name first");
        let on_second = host.job("--devices 1");
        let _waiters = [queue_as(&host, "ann", ""), queue_as(&host, "bob", "")];
        drop(on_second);
        until("bob runs", || host.lease_names() == ["first", "bob"]);
        assert_eq!(host.waiters(), ["ann"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_waiter_follows_a_gpu_that_is_closed_and_opened_while_it_waits() {
    isolated(|| {
        let host = Host::installed(2);
        host.open_ledger_to_all();
        let _on_first = host.job("--devices 0 --name first");
        let on_second = host.job("--devices 1");
        let _ann = queue_as(&host, "ann", "");
        let bob = queue_as(&host, "bob", "");
        give_gpu_1_to(&host, "bob");
        drop(on_second);
        until("bob runs", || host.lease_names() == ["first", "bob"]);

        drop(bob);
        give_gpu_1_to(&host, "ann");
        until("ann runs", || host.lease_names() == ["first", "ann"]);
    });
}

#[test]
fn a_changed_quota_applies_to_those_who_are_waiting() {
    let host = Host::new(2);
    let quota =
        |gpus: f64| host.configure(&format!("quota.users.{} = {gpus}", nix::unistd::geteuid()));
    quota(5.0);
    let _first = host.job("--name first");
    let second = host.job("");
    let _waiters = queue(&host, 1, "");

    quota(1.0);
    until("the quota stops it", || {
        host.status()["waiters"][0]["obstacle"] == "waiting for quota"
    });
    drop(second);
    assert_eq!(host.status()["whole_gpus"], 1);
    quota(2.0);
    until("it runs", || host.lease_names() == ["first", "0"]);
}

#[test]
fn a_leases_age_starts_at_its_grant() {
    const AGE: u64 = 2;
    let host = Host::new(1);
    let running = host.job("");
    let _waiters = queue(&host, 1, "");
    let id = host.id_of("0");
    let created = || json(&read(host.path(&format!("state/{id}.lease"))))["created"].as_u64();
    let joined = created().unwrap();
    until("it has waited", || {
        host.status()["waiters"][0]["age_seconds"].as_u64() >= Some(AGE)
    });
    drop(running);
    until("it runs", || host.lease_names() == ["0"]);
    assert!(created() >= Some(joined + AGE));
}
