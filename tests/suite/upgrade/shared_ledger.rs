//! Both versions use one ledger at once, and each heeds the other's records.

use crate::support::engines::{isolated, tfgpu_as};
use crate::support::*;
use std::os::unix::process::CommandExt;

fn does_not_overbook(writer: Version, reader: Version) {
    let host = Host::upgradable(2, writer);
    let _container = host.start("fraction=0.25;devices=0");
    let _job = host.job("--fraction 0.25 --devices 0");
    let _pending = host.grant("fraction=0.25;devices=0");
    let _whole = host.job("--devices 1");

    reader.install();
    assert_eq!(
        items(&host.status()["ignored"]),
        [] as [serde_json::Value; 0]
    );
    host.ask("fraction=0.26").exits(exit::NO_ROOM);
    assert_eq!(host.chosen("fraction=0.25"), [0]);
    host.ask("fraction=0.01").exits(exit::NO_ROOM);

    // The reader's allocations have swept none of the writer's records.
    writer.install();
    assert_eq!(host.leases().len(), 5);
    host.ask("fraction=0.01").exits(exit::NO_ROOM);
}

#[test]
#[ignore = "needs root and the released programs"]
fn the_new_program_does_not_overbook_beside_released_leases() {
    isolated(|| does_not_overbook(Version::Released, Version::New));
}

#[test]
#[ignore = "needs root and the released programs"]
fn the_released_program_does_not_overbook_beside_new_leases() {
    isolated(|| does_not_overbook(Version::New, Version::Released));
}

#[test]
#[ignore = "needs root and the released programs"]
fn the_released_program_counts_a_capped_lease_and_sweeps_it_when_it_ends() {
    isolated(|| {
        let host = Host::upgradable(1, Version::New).playing_cuda();
        cap::saving_selftest(&host).ok();
        let job = host.job("--fraction 0.75");
        assert_eq!(host.leases()[0]["limit"], "capped");

        Version::Released.install();
        assert_eq!(host.leases()[0]["limit"], "advisory");
        host.ask("fraction=0.26").exits(exit::NO_ROOM);
        drop(job);
        host.grant("count=1");

        // The released program does not know the job's lock file, and leaves it to the new one.
        Version::New.install();
        host.ask("count=1").exits(exit::NO_ROOM);
        assert_eq!(host.ledger_files(), FILES_PER_LEASE);
    });
}

fn keeps_the_order_of_the_queue(earlier: Version, later: Version) {
    let host = Host::upgradable(1, earlier);
    let running = host.job("--fraction 0.5");
    let first = host.job("--fraction 0.75 --policy pack --wait 5m --name first");

    // Half of the GPU is free, but the first waiter is waiting for it.
    later.install();
    assert_has(
        &host.ask("fraction=0.25").exits(exit::NO_ROOM),
        "waiting in the queue",
    );
    let _second = host.job("--fraction 0.5 --wait 5m --name second");
    assert_eq!(host.waiters(), ["first", "second"]);

    drop(running);
    until("the first waiter runs", || host.lease_names() == ["first"]);
    assert_eq!(host.waiters(), ["second"]);
    drop(first);
    until("the second waiter runs", || {
        host.lease_names() == ["second"]
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_released_waiter_gets_its_turn_before_new_requests() {
    isolated(|| keeps_the_order_of_the_queue(Version::Released, Version::New));
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_new_waiter_gets_its_turn_before_released_requests() {
    isolated(|| keeps_the_order_of_the_queue(Version::New, Version::Released));
}

#[test]
#[ignore = "needs root and the released programs"]
fn the_released_program_heeds_a_new_cordon() {
    isolated(|| {
        let host = Host::upgradable(2, Version::New);
        host.tfgpu("cordon 0 --reason repair").ok();

        Version::Released.install();
        assert_has(&host.ask("devices=0").exits(exit::NO_ROOM), "repair");
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_released_waiter_and_a_new_one_never_wait_for_each_other() {
    isolated(|| {
        let host = Host::upgradable(2, Version::New);
        host.open_ledger_to_all();
        tfgpu_as("ann", "run --detach sleep 600").ok();
        let running = host.job("");
        tfgpu_as("ann", "run --detach --wait 5m --name new sleep 600").ok();
        // In the fair order this one would go first, but it believes that it is second.
        Version::Released.install();
        let _old = tfgpu_as("bob", "run --wait 5m --name old sleep 600").start("");
        until("both wait", || host.waiters().len() == 2);
        drop(running);
        until("the earlier one runs", || host.waiters() == ["old"]);
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_released_job_and_waiter_can_be_stopped() {
    isolated(|| {
        let host = Host::upgradable(1, Version::Released);
        let running = host.job("");
        let waiter = host.job("--wait 5m");
        Version::New.install();
        host.tfgpu("stop --mine").ok();
        running.finish().fails();
        waiter.finish().exits(exit::NO_ROOM);
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_released_job_still_lasts_while_its_process_group_does() {
    isolated(|| {
        let host = Host::upgradable(1, Version::Released);
        let mut job = host.tfgpu("run sh -c");
        job.arg("$0 &").arg(host.work()).process_group(0).ok();
        Version::New.install();
        host.ask("count=1").exits(exit::NO_ROOM);
        host.finish_work();
        until("it ends", || host.leases().is_empty());
    });
}
