//! `--up-to`: a job's share grows as it allocates, with no service running.

use super::GIB;
use crate::support::cap::*;
use crate::support::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

/// The one sizer of this host's leases.
fn sizer(host: &Host) -> Pid {
    let config = format!("TFGPU_CONFIG={}", host.config_path().display());
    let find = || {
        procfs::process::all_processes()
            .unwrap()
            .flatten()
            .find(|process| {
                let environment =
                    std::fs::read(format!("/proc/{}/environ", process.pid)).unwrap_or_default();
                process
                    .stat()
                    .is_ok_and(|stat| stat.comm == "tfgpu-sizer" && stat.state != 'Z')
                    && String::from_utf8_lossy(&environment).contains(&config)
            })
    };
    until("there is a sizer", || find().is_some());
    Pid::from_raw(find().unwrap().pid)
}

fn socket_path(host: &Host) -> std::path::PathBuf {
    host.path(&format!("state/{}.files/sizer", host.id_of("grower")))
}

#[test]
fn a_job_grows_from_2_gib_to_30_is_refused_beside_a_neighbour_and_gives_the_room_back() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--name grower --memory 2GiB --up-to 60GiB");
    assert_eq!(size_mib(&host, "grower"), 2 * GIB);
    assert!(job.takes(30 * GIB));
    assert!(size_mib(&host, "grower") > 30 * GIB);

    let neighbour = host.job("--name neighbour --memory 40GiB");
    assert!(!job.takes(20 * GIB));
    assert_has(&job.stderr(), "which cannot grow because GPU 0 has only");
    assert_has(&job.stderr(), &format!("({}/neighbour", own_user_name()));
    host.ask("memory=20GiB").exits(exit::NO_ROOM);

    job.step("free");
    host.grant("memory=37GiB");
    assert_eq!(size_mib(&host, "grower"), 2 * GIB);
    drop(neighbour);
    assert!(job.takes(30 * GIB));
}

#[test]
fn a_share_grows_to_its_ceiling_and_no_further() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--name grower --up-to 10GiB");
    assert_eq!(size_mib(&host, "grower"), 2 * GIB);
    assert!(job.takes(9 * GIB));
    assert!(!job.takes(GIB));
    assert_has(&job.stderr(), "in a share of 10240MiB");

    let share = &host.leases()[0]["gpus"][0];
    assert_eq!(
        [
            &share["floor_bytes"],
            &share["share_bytes"],
            &share["ceiling_bytes"]
        ],
        [2 * GIB * MIB, 10 * GIB * MIB, 10 * GIB * MIB]
    );
    assert_has(&host.tfgpu("status").ok(), "grows up to 10GiB");
}

#[test]
fn up_to_all_reaches_the_whole_gpu_in_few_steps() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--name grower --up-to all");
    let mut sizes = Vec::new();
    for _ in 0..78 {
        assert!(job.takes(GIB));
        sizes.push(size_mib(&host, "grower"));
    }
    sizes.dedup();
    assert!(sizes.len() <= 16, "{sizes:?}");
    assert_eq!(host.status()["gpus"][0]["room_bytes"], 0);
}

#[test]
fn a_pool_and_the_contexts_of_many_processes_make_it_grow_too() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--name grower --memory 1GiB --up-to 40GiB");
    assert_eq!(job.step("pool=9000"), "9000: granted");
    let client = client().display().to_string();
    let racers =
        format!("for n in 1 2 3 4 5 6; do {client} gpu=0 take=2000 'sleep 1' & done; wait");
    assert_eq!(job.step(&racers).matches("granted").count(), 12);
}

#[test]
fn each_gpu_of_a_lease_grows_by_itself() {
    let host = capping_host(2);
    let mut job = Notebook::job(&host, "--count 2 --up-to 40GiB");
    job.step("gpu=1");
    assert!(job.takes(20 * GIB));
    let shares = &host.leases()[0]["gpus"];
    assert_eq!(shares[0]["share_bytes"], 2 * GIB * MIB);
    assert!(shares[1]["share_bytes"].as_u64() > Some(20 * GIB * MIB));
}

#[test]
fn the_total_is_the_ceiling_and_what_is_free_could_be_had_now() {
    let host = capping_host(1);
    let _neighbour = host.job("--memory 60GiB");
    let mut job = Notebook::job(&host, "--up-to 40GiB");
    let free = 81_080 - 60 * GIB - CONTEXT_MIB;
    assert_eq!(job.step("size"), format!("cuda: {free} free of 40960"));
    assert_eq!(
        job.step("nvml"),
        format!("nvml: {free} free and {CONTEXT_MIB} used of 40960")
    );
    assert!(job.takes(free));
    assert!(!job.takes(2));
}

#[test]
fn frameworks_are_told_the_ceiling_and_to_take_memory_as_they_need_it() {
    let host = capping_host(1);
    let script = "echo $TFGPU_MEMORY_MIB $TF_FORCE_GPU_ALLOW_GROWTH; cat ${TFGPU_CONFIG_PROTO%/*}/.limits.json";
    let said = job(&host, "--up-to 40GiB").words("sh -c").arg(script).ok();
    let (variables, limits) = said.split_once('\n').unwrap();
    assert_eq!(variables, "40960 true");
    assert_eq!(json(limits)["gpus"][0]["usable"], 39 * GIB * MIB);
}

#[test]
fn growth_stops_at_the_quota_and_follows_a_change_of_it() {
    let host = capping_host(1);
    let set_quota = |quota| {
        host.configure(&format!(
            "enforce = 'library'\nquota.users.{} = {quota}",
            own_user_name()
        ))
    };
    set_quota(0.25);
    let mut job = Notebook::job(&host, "--up-to all");
    assert!(job.takes(19 * GIB));
    assert_eq!(host.status()["users"][0]["held"], 0.25);
    assert!(!job.takes(GIB));
    assert_has(&job.stderr(), "quota of 0.25 GPUs");
    set_quota(0.5);
    until("the new quota applies", || job.takes(GIB));
}

#[test]
fn growth_does_not_take_what_is_kept_for_a_waiter() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--up-to all");
    let waiter = host.job("--name patient --wait 5m");
    assert!(!job.takes(4 * GIB));
    assert_has(
        &job.stderr(),
        &format!("GPU 0 is held for {}/patient", own_user_name()),
    );
    drop(waiter);
    assert!(job.takes(4 * GIB));
}

#[test]
fn a_sweeps_waiting_jobs_do_not_keep_its_running_ones_from_growing() {
    let host = capping_host(1);
    let script = format!(
        "sleep 0.3; {} gpu=0 take=60000 | grep '60000: granted'",
        client().display()
    );
    let mut sweep = host.submission(
        "--name sweep --each n=1..3 --memory 41GiB --up-to all",
        &script,
    );
    sweep.env("LD_LIBRARY_PATH", &host.nvml_folder).ok();
    assert_eq!(host.outcomes("sweep"), ["ok"; 3]);
}

#[test]
fn a_share_goes_where_it_has_room_to_grow() {
    let host = capping_host(2);
    host.grant("devices=0;memory=60GiB");
    assert_eq!(host.chosen("policy=pack;up-to=10GiB"), [0]);
    assert_eq!(host.chosen("policy=pack;up-to=40GiB"), [1]);
    assert_eq!(host.chosen("policy=pack;up-to=all"), [1]);
}

#[test]
fn a_request_that_cannot_be_honoured_is_refused_at_the_start() {
    let host = capping_host(1);
    for (flags, expected) in [
        ("--memory 8G --up-to 4G", "--up-to is less than --memory"),
        ("--up-to 0.5", "--up-to 0.5"),
        ("--up-to all --cap false", "cannot work with --cap false"),
        (
            "--up-to all --allow-growth false",
            "cannot work with --allow-growth false",
        ),
    ] {
        assert_has(
            &job(&host, flags).arg("true").run().exits(exit::INVALID),
            expected,
        );
    }
    assert_has(
        &host.precreate(&spec("cri-o-1.37", "up-to=all")).fails(),
        "a pod's share",
    );

    host.configure("");
    let said = job(&host, "--up-to all --wait 5m")
        .arg("true")
        .run()
        .exits(exit::HOST_FAULT);
    assert_has(&said, "the self-test's step cap-resize");
    saving_selftest(&host).ok();
    job(&host, "--up-to all").arg("true").ok();
}

#[test]
fn a_frozen_sizer_costs_one_wait_and_then_only_refusals() {
    let host = capping_host(1);
    host.configure("enforce = 'library'\nnvml_timeout = '3s'\nlock_timeout = '1s'");
    let mut job = Notebook::job(&host, "--name grower --up-to all");
    let sizer = sizer(&host);
    kill(sizer, Signal::SIGSTOP).unwrap();
    let granted = [4 * GIB, 4 * GIB, GIB].map(|mib| job.takes(mib));
    kill(sizer, Signal::SIGKILL).unwrap();
    assert_eq!(granted, [false, false, true]);
    assert_has(&job.stderr(), "its tfgpu-sizer process does not answer");
}

#[test]
fn the_monitor_replaces_a_killed_sizer_which_ends_with_its_lease() {
    let host = capping_host(1);
    host.configure_monitor("enforce = 'library'");
    let mut job = Notebook::job(&host, "--name grower --up-to all");
    kill(sizer(&host), Signal::SIGKILL).unwrap();
    assert!(!job.takes(4 * GIB));
    assert_has(&job.stderr(), "cannot be reached");

    let _monitor = host.monitor();
    until("it grows again", || job.takes(4 * GIB));
    let sizer = procfs::process::Process::new(sizer(&host).as_raw()).unwrap();
    drop(job);
    until("the sizer has gone", || !sizer.is_alive());
}

#[test]
fn only_the_leases_own_processes_can_make_it_grow() {
    let host = capping_host(1);
    let _job = Notebook::job(&host, "--name grower --up-to all");
    for question in [
        &format!("grow 0123456789abcdef {} 9000000000", host.uuid(0)),
        "grow",
        "",
    ] {
        let mut socket = UnixStream::connect(socket_path(&host)).unwrap();
        writeln!(socket, "{question}").unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).unwrap();
        assert_has(&answer, "does not take that request");
    }
    assert_eq!(size_mib(&host, "grower"), 2 * GIB);
}

#[test]
fn gpu_hours_follow_the_present_size_even_with_the_monitor_down() {
    let host = capping_host(1);
    host.configure_monitor("enforce = 'library'");
    drop(host.monitor());
    let mut job = Notebook::job(&host, "--name grower --up-to all");
    job.step("sleep 2");
    assert!(job.takes(70 * GIB));
    job.step("sleep 2");
    drop(job);
    until("the lease has ended", || host.leases().is_empty());

    let _monitor = host.monitor();
    let seconds = host.await_end("grower", "finished")["seconds"]
        .as_f64()
        .unwrap();
    let held = host.usage("")[0]["promised_hours"].as_f64().unwrap() * 3600.0;
    assert!(
        (1.5..seconds - 1.0).contains(&held),
        "{held} GPU-seconds in {seconds}"
    );
}

#[test]
fn the_monitor_grows_a_share_over_what_the_driver_has_taken_by_itself() {
    let host = capping_host(1);
    host.configure_monitor("enforce = 'library'");
    let _monitor = host.monitor();
    let mut job = Notebook::job(&host, "--name grower --up-to all");
    job.step("module=3000");
    until("it has grown", || {
        size_mib(&host, "grower") >= 3000 + CONTEXT_MIB
    });
}

#[test]
fn a_job_that_a_neighbour_has_kept_from_growing_is_retried_with_a_floor() {
    let host = capping_host(1);
    let neighbour = host.job("--memory 60GiB");
    let script = format!(
        "{} gpu=0 take=30000 | grep '30000: granted'",
        client().display()
    );
    let mut job = host.submission("--name hungry --up-to all --retry 1", &script);
    job.env("LD_LIBRARY_PATH", &host.nvml_folder).ok();
    host.wait_for_states("hungry", &["waiting"]);
    assert_eq!(
        host.jobs("")[0]["request"],
        serde_json::json!({"memory": "34GiB", "up-to": "all"})
    );
    drop(neighbour);
    assert_eq!(host.outcomes("hungry"), ["ok"]);
}

#[test]
fn explain_counts_on_spare_room_only_while_a_sizer_could_give_it_back() {
    let host = capping_host(1);
    let mut job = Notebook::job(&host, "--up-to all");
    assert!(job.takes(50 * GIB));
    job.step("free");
    let explain = || host.tfgpu("explain --memory 50GiB").run();
    explain().ok();
    kill(sizer(&host), Signal::SIGKILL).unwrap();
    until("it is refused", || {
        explain().status.code() == Some(exit::NO_ROOM)
    });
}
