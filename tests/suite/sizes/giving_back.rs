//! What a share has grown by goes back when someone else needs it, and not before.

use super::GIB;
use crate::support::cap::*;
use crate::support::*;

/// It has grown to hold 60 GiB, and has freed all but 10 of them.
fn grown_job(host: &Host) -> Notebook {
    let mut job = Notebook::job(host, "--name grower --memory 4GiB --up-to all");
    assert!(job.takes(10 * GIB) && job.takes(50 * GIB));
    job.step("free");
    job
}

#[test]
fn a_start_gets_the_spare_room_but_never_what_is_in_use() {
    let host = capping_host(1);
    let _job = grown_job(&host);
    let grown = size_mib(&host, "grower");
    host.ask("memory=70GiB").exits(exit::NO_ROOM);
    assert_has(&host.tfgpu("explain --memory 68GiB").ok(), "would get");
    host.grant("memory=600MiB");
    assert_eq!(size_mib(&host, "grower"), grown);

    host.grant("memory=60GiB");
    assert_eq!(size_mib(&host, "grower"), 10 * GIB + CONTEXT_MIB);
}

#[test]
fn waiters_of_both_kinds_get_it_once_it_is_freed() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--name grower --up-to all");
    assert!(job.takes(60 * GIB));
    let waiter = host.job("--name foreground --memory 40GiB --wait 5m");
    job.step("free");
    until("it has started", || {
        host.lease_names() == ["grower", "foreground"]
    });
    drop(waiter);

    assert!(job.takes(60 * GIB));
    host.submit("--name submitted --memory 40GiB", "true");
    assert_eq!(host.states("submitted"), ["waiting"]);
    job.step("free");
    assert_eq!(host.outcomes("submitted"), ["ok"]);
}

#[test]
fn a_waiter_that_could_not_start_with_it_takes_nothing() {
    let host = capping_host(1);
    let mut job = grown_job(&host);
    let _waiter = host.job("--wait 5m");
    host.submit("", "true");
    assert!(job.takes(50 * GIB));
}

#[test]
fn two_growing_shares_pass_the_room_to_and_fro() {
    let host = capping_host(1);
    let mut jobs = [0, 1].map(|_| Notebook::job(&host, "--up-to all"));
    for turn in 0..4 {
        assert!(jobs[turn % 2].takes(60 * GIB));
        assert!(!jobs[1 - turn % 2].takes(60 * GIB));
        jobs[turn % 2].step("free");
    }
}

#[test]
fn spare_room_does_not_use_up_its_users_quota() {
    let host = capping_host(2);
    host.configure(&format!(
        "enforce = 'library'\nquota.users.{} = 1",
        own_user_name()
    ));
    let _job = grown_job(&host);
    host.grant("devices=1;fraction=0.75");
}

#[test]
fn two_shares_that_grow_at_once_both_get_what_fits() {
    let host = capping_host(1);
    for _ in 0..10 {
        let mut jobs = [0, 1].map(|_| Notebook::job(&host, "--up-to all"));
        jobs.iter_mut().for_each(|job| job.begin("take=38000"));
        for job in &mut jobs {
            assert_eq!(job.answer(), "38000: granted", "{}", job.stderr());
        }
    }
}

#[test]
fn two_starts_at_once_both_get_spare_room() {
    let host = capping_host(1);
    let mut jobs = [0, 1].map(|_| Notebook::job(&host, "--up-to all"));
    for _ in 0..5 {
        for job in &mut jobs {
            assert!(job.takes(36 * GIB));
        }
        for job in &mut jobs {
            job.step("free");
        }
        let mut starts = [0, 1].map(|_| host.tfgpu("run --memory 30GiB sleep 600").start(""));
        until("both run", || {
            assert!(
                starts.iter_mut().all(Background::is_running),
                "{:?}",
                starts.each_ref().map(Background::said)
            );
            host.leases().len() == 4
        });
    }
}

#[test]
fn shares_that_grow_at_once_all_get_what_one_neighbour_gives_back() {
    let host = capping_host(1);
    for _ in 0..5 {
        let mut jobs = [0, 1, 2].map(|_| Notebook::job(&host, "--up-to all"));
        let mut lender = Notebook::job(&host, "--up-to all");
        assert!(lender.takes(68 * GIB));
        lender.step("free");
        jobs.iter_mut().for_each(|job| job.begin("take=18000"));
        for job in &mut jobs {
            assert_eq!(job.answer(), "18000: granted", "{}", job.stderr());
        }
    }
}
