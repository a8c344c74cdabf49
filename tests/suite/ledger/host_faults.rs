//! A fault of the host leaves waiters in their places.

use crate::support::engines::{IMAGE, Podman, add_user, as_user, isolated};
use crate::support::*;
use std::fs;
use std::process::Command;

const JOBS: usize = 12;
const PAGE: usize = 4096;

/// Each job adds its number to the file `order`.
fn queue(host: &Host, tfgpu: impl Fn() -> Command) -> Vec<Background> {
    write(host.path("order"), "");
    command("chmod 666").arg(host.path("order")).ok();
    let mut waiters = Vec::new();
    for number in 0..JOBS {
        let mut job = tfgpu();
        job.words("run --fraction 0.6 --wait 5m sh -c")
            .arg(format!("echo {number} >>$0"))
            .arg(host.path("order"));
        waiters.push(job.env("TFGPU_LOG", "debug").start(""));
        until("it waits", || host.waiters().len() > number);
    }
    waiters
}

fn failures(waiter: &Background) -> usize {
    waiter.stderr().matches("staying in the queue").count()
}

fn assert_all_run_in_order(host: &Host, waiters: Vec<Background>) {
    for waiter in waiters {
        waiter.finish().ok();
    }
    let in_order = String::from_iter((0..JOBS).map(|number| format!("{number}\n")));
    assert_eq!(read(host.path("order")), in_order);
}

/// The host's one GPU is cordoned, so that waiters get their turn with no lease giving space back.
fn host_with_small_ledger() -> Host {
    let host = Host::installed(1);
    command("mount --mkdir -t tmpfs -o size=1m,mode=1777 none")
        .arg(host.path("state"))
        .ok();
    host.tfgpu("cordon 0").ok();
    host
}

fn fill_but_for(host: &Host, pages: usize) {
    let filler = host.path("state/filler");
    fs::write(&filler, vec![0; 1 << 20]).unwrap_err();
    write(&filler, vec![0; read(&filler).len() - pages * PAGE]);
}

#[test]
#[ignore = "needs root"]
fn with_room_for_a_record_but_not_for_its_files_the_jobs_wait() {
    isolated(|| {
        let host = host_with_small_ledger();
        let waiters = queue(&host, || command("tfgpu"));
        fill_but_for(&host, 2);
        host.tfgpu("uncordon 0").ok();
        until("the first keeps failing", || failures(&waiters[0]) >= 3);
        assert_eq!(host.waiters().len(), JOBS);

        fs::remove_file(host.path("state/filler")).unwrap();
        assert_all_run_in_order(&host, waiters);
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn a_queued_container_waits_for_space_too() {
    isolated(|| {
        let host = host_with_small_ledger();
        let podman = Podman::new(4, "runc");
        let run = podman.command(&format!("run --rm --network none {IMAGE} echo ran"));
        let mut job = host.tfgpu("run --fraction 0.5 --wait 5m --");
        job.arg(run.get_program()).args(run.get_args());
        let waiter = job.env("TFGPU_LOG", "debug").start("");
        until("it waits", || host.waiters().len() == 1);
        fill_but_for(&host, 2);
        host.tfgpu("uncordon 0").ok();
        until("it has failed", || failures(&waiter) >= 1);

        fs::remove_file(host.path("state/filler")).unwrap();
        assert_eq!(waiter.finish().ok(), "ran\n");
    });
}

#[test]
#[ignore = "needs root"]
fn jobs_that_cannot_fork_wait_and_then_run_in_order() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        let running = host.job("");
        let ann = add_user("ann");
        let waiters = queue(&host, || as_user(&ann, "tfgpu"));
        let allow = |waiter: &Background, processes: usize| {
            let limit = format!("--pid {} --nproc={processes}:", waiter.pid());
            as_user(&ann, "prlimit").words(&limit).ok();
        };
        // One more process is enough to read the driver, but not to start a keeper.
        waiters.iter().for_each(|waiter| allow(waiter, JOBS + 1));
        drop(running);
        until("all have stepped aside", || {
            waiters.iter().all(|waiter| failures(waiter) >= 2)
        });
        assert_eq!(host.waiters().len(), JOBS);

        waiters.iter().for_each(|waiter| allow(waiter, 1000));
        assert_all_run_in_order(&host, waiters);
    });
}

#[test]
#[ignore = "needs root"]
fn work_that_ends_or_is_cancelled_on_a_full_disk_gets_its_row_later() {
    isolated(|| {
        let host = host_with_small_ledger();
        host.tfgpu("monitor --once").ok();
        let waiter = host.job("--wait 5m --name cancelled");
        let killed = host.job("--wait 5m --name killed");
        host.submit("--name submitted", "true");
        fill_but_for(&host, 0);
        host.tfgpu("stop cancelled submitted").ok();
        waiter.finish().exits(exit::NO_ROOM);
        drop(killed);
        host.tfgpu("monitor --once").run();
        assert!(host.waiters().is_empty());

        fs::remove_file(host.path("state/filler")).unwrap();
        let _monitor = host.monitor();
        host.await_end("cancelled", "refused");
        host.await_end("killed", "refused");
        host.await_end("submitted", "refused");
    });
}

#[test]
#[ignore = "needs root"]
fn a_stopped_containers_room_can_be_released_on_a_full_disk() {
    isolated(|| {
        let host = host_with_small_ledger();
        host.configure("restart_grace = '1h'");
        host.tfgpu("uncordon 0").ok();
        host.tfgpu("monitor --once").ok();
        let edited = json(
            &host
                .precreate(&spec("containerd-1.7-container", "count=1"))
                .ok(),
        );
        let process = sleeper();
        host.run_hook(&edited, "createRuntime", "container", process.pid())
            .ok();
        drop(process);

        // The lease's own directory would be given up for the news of its end.
        let id = env_of(&edited, "TFGPU_LEASE").unwrap();
        fs::remove_dir_all(host.path(&format!("state/{id}.files"))).unwrap();
        fill_but_for(&host, 0);
        host.tfgpu("release").arg(id).ok();
        fs::remove_file(host.path("state/filler")).unwrap();
        host.tfgpu("run --wait 1ms true").ok();
    });
}
