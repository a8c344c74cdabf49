//! A lease's life, and whose memory is whose.

use crate::support::*;

#[test]
fn a_lease_is_pending_then_bound_then_gone() {
    let host = Host::new(1);
    let edited = host.grant("fraction=0.25");
    assert_eq!(host.leases()[0]["state"], "pending");

    let process = sleeper();
    host.run_hook(&edited, "createRuntime", "mine", process.pid())
        .ok();
    let lease = &host.leases()[0];
    assert_eq!(lease["state"], "bound");
    assert_eq!(lease["container"], "mine");

    // A runtime may call poststop twice.
    host.run_hook(&edited, "poststop", "mine", 0).ok();
    host.run_hook(&edited, "poststop", "mine", 0).ok();
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_second_container_of_the_same_spec_neither_takes_nor_ends_the_lease() {
    let host = Host::new(1);
    let (edited, process) = host.start("fraction=0.25");
    let twin = host.run_hook(&edited, "createRuntime", "twin", process.pid());
    assert_has(&twin.exits(exit::HOST_FAULT), "another container");
    host.run_hook(&edited, "poststop", "twin", 0).ok();
    assert_eq!(host.leases().len(), 1);
}

#[test]
fn a_lease_ends_with_its_process_though_poststop_never_runs() {
    let host = Host::new(1);
    let (_, process) = host.start("count=1");
    host.ask("count=1").exits(exit::NO_ROOM);
    // The test does not reap the process, so it stays a zombie. A zombie holds no GPU.
    process.signal(nix::sys::signal::SIGKILL);
    until("the room is back", || host.ask("count=1").status.success());
    assert_eq!(host.ledger_files(), FILES_PER_LEASE);
}

#[test]
fn binding_an_expired_lease_fails_the_start() {
    let host = Host::new(1);
    host.configure("pending_timeout = '1ms'");
    let edited = host.grant("count=1");
    until("it has expired", || host.leases().is_empty());
    assert_has(
        &host
            .run_hook(&edited, "createRuntime", "late", std::process::id())
            .exits(exit::HOST_FAULT),
        "expired",
    );
}

#[test]
fn a_spec_that_has_its_lease_is_left_alone() {
    let host = Host::new(2);
    let first = host.grant("count=1");
    assert_eq!(json(&host.precreate(&first).ok()), first);
    assert_eq!(host.leases().len(), 1);
}

#[test]
fn a_spec_whose_lease_has_ended_is_served_afresh() {
    let host = Host::new(2);
    let first = host.grant("count=1");
    host.run_hook(&first, "poststop", "first", 0).ok();
    host.grant("devices=0");
    let second = json(&host.precreate(&first).ok());
    let old_lease = env_of(&first, "TFGPU_LEASE").unwrap();
    let node_of = |index| format!("\"{}\"", host.node(index));
    let text = second.to_string();
    assert!(!text.contains(old_lease), "{text}");
    assert!(!text.contains(&node_of(0)), "{text}");
    assert_has(&text, &node_of(1));
    assert_eq!(
        items(&second["mounts"]).len(),
        items(&first["mounts"]).len()
    );
    assert_eq!(env_of(&second, "LD_LIBRARY_PATH"), Some("/run/tfgpu/lib"));
}

#[test]
fn status_sets_memory_against_leases_by_ancestry() {
    let mut host = Host::new(1);
    let edited = host.grant("fraction=0.25");
    let container = command("sh -c")
        .arg("timeout 60 tail -f /dev/null --pid=$$ & echo $!; wait")
        .start("");
    let child = container.wait_for_output().trim().parse().unwrap();
    host.run_hook(&edited, "createRuntime", "c", container.pid())
        .ok();

    let stranger = sleeper();
    let inside = QUARTER_MIB + 1000;
    let outside = 5000;
    host.set_processes(0, &[(child, inside), (stranger.pid(), outside)]);

    let status = host.status();
    let gpu = &status["gpus"][0];
    let used = inside + outside;
    assert_eq!(gpu["capacity_bytes"], driver::CAPACITY * MIB);
    assert_eq!(gpu["promised_bytes"], QUARTER_MIB * MIB);
    assert_eq!(gpu["used_bytes"], used * MIB);
    assert_eq!(gpu["outside_bytes"], outside * MIB);
    assert_eq!(gpu["room_bytes"], (driver::CAPACITY - used) * MIB);
    let lease = &status["leases"][0];
    assert_eq!(lease["gpus"][0]["used_bytes"], inside * MIB);
    assert_eq!(lease["over_share"], true);
    assert_eq!(lease["user"], own_user_name());
    assert_eq!(status["gpus"][0]["outsiders"][0]["command"], "sleep");
    assert_has(&host.tfgpu("status").ok(), "1000MiB over its share");
}

/// A lease of half the GPU uses 1000 MiB more than its share, but NVML does not say who uses it.
#[track_caller]
fn assert_unowned_memory_counts_once(mut host: Host) {
    const USED: u64 = driver::CAPACITY / 2 + 1000;
    host.change(|scenario| scenario.cards[0].ownerless = USED);
    assert_eq!(
        host.status()["gpus"][0]["room_bytes"],
        (driver::CAPACITY - USED) * MIB
    );
}

#[test]
fn memory_is_not_counted_twice_where_nvml_lists_no_processes() {
    let mut host = Host::new(1);
    let _container = host.start("fraction=0.5");
    host.quirk(0, Quirk::Fails("RunningProcesses", nvml::NOT_SUPPORTED));
    assert_unowned_memory_counts_once(host);
}

#[test]
fn memory_is_not_counted_twice_where_nvml_has_no_figure_for_a_process() {
    let mut host = Host::new(1);
    let (_, container) = host.start("fraction=0.5");
    host.quirk(0, Quirk::UnmeasuredProcess(container.pid()));
    assert_unowned_memory_counts_once(host);
}

/// How many times NVML has been read since the last look.
fn readings(host: &Host) -> usize {
    let calls = host.nvml_calls();
    calls
        .iter()
        .filter(|call| call.starts_with("nvmlInit"))
        .count()
}

#[test]
fn memory_of_a_live_outsider_gets_only_one_reading() {
    let mut host = Host::new(1);
    host.driver_quirk(Quirk::LogsCalls);
    host.set_processes(0, &[(OUTSIDER, 70_000)]);
    host.ask("fraction=0.5").exits(exit::NO_ROOM);
    assert_eq!(readings(&host), 1);
}

#[test]
fn memory_of_a_job_that_just_ended_gets_a_second_reading() {
    const PID_OF_NO_PROCESS: u32 = u32::MAX >> 2;
    let mut host = Host::new(1);
    host.driver_quirk(Quirk::LogsCalls);
    let settled = host.scenario_text();
    host.set_processes(0, &[(PID_OF_NO_PROCESS, 70_000)]);
    write(host.nvml_folder.join("nvml.scenario.next"), settled);
    host.grant("fraction=0.5");
    assert_eq!(readings(&host), 2);
}

#[test]
fn a_job_that_uses_a_gpu_outside_its_lease_is_not_waited_for_as_if_it_had_ended() {
    let mut host = Host::new(2);
    let job = host.job("--fraction 0.25 --devices 0");
    host.set_processes(0, &[(job.pid(), 1000)]);
    host.set_processes(1, &[(job.pid(), 70_000)]);
    host.driver_quirk(Quirk::LogsCalls);
    let refusal = host.ask("fraction=0.5;count=2").exits(exit::NO_ROOM);
    assert_has(&refusal, "sleep) uses 68.3GiB outside tfgpu");
    let readings = host
        .nvml_calls()
        .into_iter()
        .filter(|call| call.contains("Init"));
    assert_eq!(readings.count(), 1);
}
