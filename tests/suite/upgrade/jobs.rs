//! The jobs and waiters of the released programs carry on under the new ones.

use crate::support::cap::{client_job, saving_selftest};
use crate::support::engines::{isolated, tfgpu_as};
use crate::support::*;

#[test]
#[ignore = "needs root and the released programs"]
fn a_job_keeps_its_gpu_until_it_ends() {
    isolated(|| {
        let host = Host::upgradable(1);
        let job = host.job("--count 1");

        Version::New.install();
        host.ask("count=1").exits(exit::NO_ROOM);
        drop(job);
        assert_eq!(host.chosen("count=1"), [0]);
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_job_lasts_while_what_it_left_running_does() {
    isolated(|| {
        let host = Host::upgradable(1);
        host.tfgpu("run sh -c").arg("$0 &").arg(host.work()).ok();

        Version::New.install();
        host.ask("count=1").exits(exit::NO_ROOM);
        host.finish_work();
        until("it ends", || host.leases().is_empty());
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_capped_job_keeps_its_share_and_no_more() {
    isolated(|| {
        let host = Host::upgradable(1).playing_cuda();
        host.configure("enforce = 'library'");
        let job = client_job(&host, "--fraction 0.75", "gpu=0 take=1024 hold").start("");
        until("it has its memory", || job.stdout().contains("holding"));

        Version::New.install();
        assert_eq!(host.leases()[0]["limit"], "capped");
        host.ask("fraction=0.26").exits(exit::NO_ROOM);
        assert_eq!(host.chosen("fraction=0.25"), [0]);
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_capped_job_still_has_its_library_once_the_new_one_is_proved() {
    isolated(|| {
        let host = Host::upgradable(1).playing_cuda();
        host.configure("enforce = 'library'");
        let mut job = cap::job(&host, "--memory 8GiB");
        job.words("sh -c").arg("$0; $1 gpu=0 take=9000");
        let job = job.arg(host.work()).arg(cap::client()).start("");
        job.wait_for_output();

        Version::New.install();
        saving_selftest(&host).ok();
        host.tfgpu("selftest --renew").ok();
        host.finish_work();
        assert_has(&job.finish().ok(), "9000: refused");
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_detached_job_keeps_its_gpu_and_can_be_followed_to_its_end() {
    isolated(|| {
        let host = Host::upgradable(1);
        let mut job = host.tfgpu("run --detach sh -c");
        let id = job.arg("$0; echo done; exit 7").arg(host.work()).ok();

        Version::New.install();
        host.ask("count=1").exits(exit::NO_ROOM);
        let follower = host.tfgpu("logs --follow").arg(id.trim()).start("");
        follower.wait_for_output();
        host.finish_work();
        assert_has(&follower.finish().stdout, "done\n");
        host.tfgpu("wait").arg(id.trim()).run().exits(7);
        until("it ends", || host.leases().is_empty());
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_waiter_keeps_its_place_and_starts_before_later_requests() {
    isolated(|| {
        let host = Host::upgradable(1);
        let running = host.job("--fraction 0.5");
        let first = host.job("--fraction 0.75 --policy pack --wait 5m --name first");

        // Half of the GPU is free, but the first waiter is waiting for it.
        Version::New.install();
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
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_job_and_a_waiter_can_be_stopped() {
    isolated(|| {
        let host = Host::upgradable(1);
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
fn a_daemon_that_has_closed_its_descriptors_is_seen_by_all_and_can_be_stopped() {
    isolated(|| {
        let host = Host::upgradable(1);
        host.open_ledger_to_all();
        let mut job = tfgpu_as("ann", "run bash -c");
        job.arg("exec 500>&-; setsid sleep 600 &").ok();

        Version::New.install();
        tfgpu_as("bob", "run true").run().exits(exit::NO_ROOM);
        tfgpu_as("ann", "stop --mine").ok();
        until("it ends", || {
            tfgpu_as("bob", "run true").run().status.success()
        });
    });
}
