//! `tfgpu change` of a running job.

use super::GIB;
use crate::support::cap::*;
use crate::support::*;

#[test]
fn a_running_program_follows_its_share_up_and_down() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--name train --memory 4GiB");
    assert!(!job.takes(8 * GIB));
    let said = host.tfgpu("change train --memory 16GiB").ok();
    assert_has(
        &said,
        "now has 16GiB\nTensorFlow, JAX and CuPy keep the limit",
    );
    assert!(job.takes(8 * GIB));
    assert_has(&job.step("size"), "free of 16384");
    let limits = json(&job.step("cat ${TFGPU_CONFIG_PROTO%/*}/.limits.json; echo"));
    assert_eq!(limits["gpus"][0]["usable"], 15 * GIB * MIB);

    job.step("free");
    assert!(
        !host
            .tfgpu("change train --fraction 0.05")
            .ok()
            .contains("TensorFlow")
    );
    assert_eq!(size_mib(&host, "train"), 4054);
    assert!(!job.takes(4 * GIB));
}

#[test]
fn growing_needs_room_and_quota_and_leaves_a_waiters_room_alone() {
    let host = capping_host(1);
    let _job = Notebook::job(&host, "--name train --memory 4GiB");
    let refusal = |size: &str| {
        host.tfgpu("change train --memory")
            .arg(size)
            .run()
            .exits(exit::NO_ROOM)
    };
    let neighbour = host.job("--name neighbour --memory 60GiB");
    let said = refusal("30GiB");
    assert_has(
        &said,
        "keeps its size, because GPU 0 has only 15.1GiB more room",
    );
    assert_has(&said, "/neighbour");
    assert_has(&said, "the most that it can have now is 19640MiB");
    assert_has(&refusal("900GiB"), "its GPU has only");

    let waiter = host.job("--name patient --memory 70GiB --wait 5m");
    assert_has(&refusal("5GiB"), "/patient");
    drop((waiter, neighbour));
    host.configure(&format!(
        "enforce = 'library'\nquota.users.{} = 0.25",
        own_user_name()
    ));
    assert_has(&refusal("30GiB"), "quota of 0.25");
    host.tfgpu("cordon 0").ok();
    assert_has(&refusal("5GiB"), "cordoned");
    assert_eq!(size_mib(&host, "train"), 4 * GIB);
}

#[test]
fn shrinking_stops_at_what_is_in_use_and_says_how_far_it_could_go() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--name train --memory 40GiB");
    assert!(job.takes(10 * GIB));
    let said = host
        .tfgpu("change train --memory 8GiB")
        .run()
        .exits(exit::NO_ROOM);
    assert_has(&said, "the least that it can have now is 10770MiB");
    assert_eq!(size_mib(&host, "train"), 40 * GIB);
    host.tfgpu("change train --memory 10770MiB").ok();
    assert!(!job.takes(2));
}

#[test]
fn of_a_shrink_and_an_allocation_that_race_at_most_one_wins() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--name train --memory 40GiB");
    for millis in 0..30 {
        let shrink = host.tfgpu("change train --memory 8GiB").start("");
        std::thread::sleep(std::time::Duration::from_millis(millis));
        let is_granted = job.takes(20 * GIB);
        assert!(!(shrink.finish().status.success() && is_granted));
        if is_granted {
            job.step("free");
        }
        host.tfgpu("change train --memory 40GiB").ok();
    }
}

#[test]
fn a_whole_gpu_shrinks_into_a_share_and_a_waiter_starts_beside_it() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--name notebook");
    assert!(job.takes(2 * GIB));
    host.submit("--name waiter --memory 40GiB", "true");
    host.tfgpu("change notebook --memory 4GiB").ok();
    assert_eq!(host.leases()[0]["limit"], "capped");
    assert!(!job.takes(2 * GIB));
    assert_eq!(host.outcomes("waiter"), ["ok"]);

    until("it has the GPU back", || {
        host.tfgpu("change notebook --fraction 1")
            .run()
            .status
            .success()
    });
    assert!(job.takes(70 * GIB));
}

#[test]
fn a_fixed_share_can_be_made_to_grow_by_itself() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--name train --memory 40GiB");
    let said = host.tfgpu("change train --memory 4GiB --up-to 20GiB").ok();
    assert_has(&said, "is guaranteed 4GiB, and may grow to 20GiB");
    assert!(job.takes(18 * GIB));
    assert!(!job.takes(2 * GIB));
}

#[test]
fn no_size_is_recorded_that_nothing_would_hold_the_work_to() {
    let host = capping_host(3);
    let _advisory = host.job("--name advisory --memory 8GiB --cap false");
    let _uncounted = host.job("--name uncounted --cap false");
    let mut escaping = job(&host, "--name escaped");
    escaping
        .arg("env")
        .arg(format!("LD_LIBRARY_PATH={}", host.nvml_folder.display()))
        .arg(client());
    let _escaped = Notebook::start(escaping);
    for (name, expected) in [
        ("advisory", "its limit is advisory"),
        ("uncounted", "it started without the library"),
        ("escaped", "past the capping library"),
    ] {
        let before = size_mib(&host, name);
        let refused = host.tfgpu("change --memory 4GiB").arg(name).run();
        assert_has(&refused.exits(exit::INVALID), expected);
        assert_eq!(size_mib(&host, name), before);
    }
}

#[test]
fn a_time_limit_can_be_set_shortened_and_lengthened() {
    let host = Host::new(1);
    host.configure_monitor("reclaim.max_time = '1d'");
    let _job = host.job("--name train");
    let change = |time: &str| host.tfgpu("change train --time").arg(time).run();
    assert_has(&change("2h").exits(exit::HOST_FAULT), "needs the monitor");
    let _monitor = host.monitor();
    for time in ["2h", "1h", "5h"] {
        assert_has(&change(time).ok(), &format!("now has {time} in total"));
    }
    assert_has(&change("1ms").exits(exit::INVALID), "has already run for");
    assert!(host.leases()[0]["seconds_left"].as_u64() > Some(4 * 3600));
}

#[test]
fn a_change_that_makes_no_sense_says_why() {
    let host = capping_host(1);
    let _job = host.job("--name train --memory 8GiB");
    host.submit("--name over --memory 2GiB", "true");
    host.tfgpu("wait over").ok();
    for (words, expected) in [
        ("train", "--memory"),
        ("train --memory 8", "--memory 8"),
        ("train --memory 1MiB", "too little"),
        ("train --memory 8G --fraction 0.5", "both set the share"),
        ("train --up-to 4G", "it is guaranteed 8GiB"),
        ("train --wait 1h --memory 9G", "no longer waiting"),
        ("over --memory 4G", "has already ended"),
    ] {
        assert_has(
            &host.tfgpu("change").words(words).run().exits(exit::INVALID),
            expected,
        );
    }
}

#[test]
fn a_program_is_warned_off_another_libcuda_only_once_its_whole_gpu_has_shrunk() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--name shell");
    let other = format!(
        "LD_LIBRARY_PATH={} {} list",
        host.nvml_folder.display(),
        client().display()
    );
    job.step(&other);
    assert_eq!(job.stderr(), "");
    host.tfgpu("change shell --memory 8GiB").ok();
    job.step(&other);
    assert_has(&job.stderr(), "has loaded another libcuda");
}

#[test]
fn a_submitted_job_keeps_its_new_size_when_it_is_retried() {
    let host = capping_host(1);
    let script = format!(
        "echo $TFGPU_MEMORY_MIB >>trace; {}; false",
        host.work().display()
    );
    host.submit("--name train --memory 4GiB --retry 1", &script);
    host.tfgpu("change train --memory 20GiB").ok();
    host.finish_work();
    assert_eq!(host.outcomes("train"), ["failed"]);
    assert_eq!(host.trace(), ["4096", "20480"]);
}

#[test]
fn a_refusal_that_a_change_has_cured_is_not_blamed_for_a_later_failure() {
    let host = capping_host(1);
    let script = format!(
        "echo $TFGPU_MEMORY_MIB >>trace; {0} gpu=0 take=6000; {1}; {0} gpu=0 take=6000; false",
        client().display(),
        host.work().display()
    );
    host.submit("--name train --memory 4GiB --retry 1", &script);
    until("it is refused", || {
        host.output_of("train").contains("refused")
    });
    host.tfgpu("change train --memory 40GiB").ok();
    host.finish_work();
    assert_eq!(host.outcomes("train"), ["failed"]);
    assert_eq!(host.trace(), ["4096", "40960"]);
}

#[test]
fn each_part_of_a_change_is_kept_only_if_it_took_effect() {
    let host = capping_host(1);
    host.submit(
        "--name train --memory 4GiB",
        &host.work().display().to_string(),
    );
    // With no monitor, no time limit can be set.
    let change = host.tfgpu("change train --memory 8GiB --time 1h").run();
    change.exits(exit::HOST_FAULT);
    assert_has(&host.tfgpu("jobs train").ok(), "memory=8GiB\n");

    host.configure_monitor("");
    let _monitor = host.monitor();
    let change = host.tfgpu("change train --memory 100GiB --time 1h").run();
    change.exits(exit::NO_ROOM);
    assert_has(&host.tfgpu("jobs train").ok(), "memory=8GiB time=1h\n");
}
