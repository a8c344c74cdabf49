//! The driver counts managed memory as used, and lists it under no process.

use super::rules::{AMPLE_SAMPLES, IDLE_RULE, host_with};
use crate::support::driver::CAPACITY;
use crate::support::*;

const GIB: u64 = 1024;
const CONTEXT: u64 = 500;

/// The first GPU has these processes, each with only its context listed, and this much managed memory.
fn set_use(host: &mut Host, pids: &[u32], managed_mib: u64) {
    host.change(|scenario| {
        scenario.cards[0].processes = pids.iter().map(|pid| (*pid, CONTEXT)).collect();
        scenario.cards[0].ownerless = managed_mib;
    });
}

fn room_mib(host: &Host) -> u64 {
    host.status()["gpus"][0]["room_bytes"].as_u64().unwrap() / MIB
}

#[test]
fn managed_memory_within_a_share_takes_no_more_room() {
    let mut host = Host::new(1);
    let job = host.job("--memory 40GiB");
    set_use(&mut host, &[job.pid()], 35 * GIB);
    assert_eq!(room_mib(&host), CAPACITY - 40 * GIB);
    host.tfgpu("run --memory 39GiB true").ok();
}

#[test]
fn memory_that_may_be_an_outsiders_or_an_ended_jobs_takes_room() {
    let mut host = Host::new(1);
    let job = host.job("--memory 40GiB");
    let ended = sleeper().pid();
    for other in [OUTSIDER, ended] {
        set_use(&mut host, &[job.pid(), other], 35 * GIB);
        assert_eq!(room_mib(&host), CAPACITY - 75 * GIB - CONTEXT);
    }
}

#[test]
fn memory_that_may_be_that_of_a_container_which_has_just_stopped_takes_room() {
    let mut host = Host::new(1);
    let job = host.job("--memory 40GiB");
    drop(host.start("memory=35GiB"));
    set_use(&mut host, &[job.pid()], 35 * GIB);
    assert_eq!(room_mib(&host), CAPACITY - 75 * GIB);
}

#[test]
fn a_lease_with_no_process_on_the_gpu_has_no_managed_memory() {
    let mut host = Host::new(1);
    let _job = host.job("--memory 40GiB");
    set_use(&mut host, &[], 35 * GIB);
    assert_eq!(room_mib(&host), CAPACITY - 75 * GIB);
}

#[test]
fn no_lease_is_over_its_share_by_memory_that_may_not_be_its_own() {
    let mut host = host_with(1, "reclaim.over_share = 'stop'\nreclaim.notice = '0s'");
    let mut job = host.job("--memory 10GiB");
    set_use(&mut host, &[job.pid()], 35 * GIB);
    let _monitor = host.monitor();
    host.await_samples(5);
    assert!(job.is_running());
    assert_eq!(room_mib(&host), CAPACITY - 35 * GIB - CONTEXT);
}

#[test]
fn an_idle_neighbour_is_stopped_only_for_a_waiter_that_then_fits() {
    let mut host = host_with(1, IDLE_RULE);
    let busy = host.job("--name busy --memory 40GiB");
    let notebook = host.job("--name notebook --memory 20GiB");
    host.set_work(0, &[(busy.pid(), 90)]);
    set_use(&mut host, &[busy.pid(), notebook.pid()], 55 * GIB);
    let _waiter = host.job("--wait 5m --name next --memory 30GiB");
    let _monitor = host.monitor();
    host.await_samples(AMPLE_SAMPLES);
    assert!(host.notices("notebook").is_empty());

    set_use(&mut host, &[busy.pid(), notebook.pid()], 35 * GIB);
    host.await_end("notebook", "idle");
    set_use(&mut host, &[busy.pid()], 35 * GIB);
    until("the waiter starts", || {
        host.lease_names() == ["busy", "next"]
    });
}
