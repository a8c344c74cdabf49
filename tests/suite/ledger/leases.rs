//! A lease's life, and whose memory is whose.

use crate::support::*;
use serde_json::json;

#[test]
fn a_lease_is_pending_then_bound_then_gone() {
    let host = Host::new(1);
    let edited = host.grant("fraction=0.25");
    let process = sleeper();
    assert_eq!(host.leases()[0]["state"], "pending");
    host.run_hook(&edited, "createRuntime", "mine", process.pid())
        .ok();
    assert_eq!(
        [&host.leases()[0]["state"], &host.leases()[0]["container"]],
        ["bound", "mine"]
    );

    assert_has(
        &host
            .run_hook(&edited, "createRuntime", "twin", process.pid())
            .exits(exit::HOST_FAULT),
        "another container",
    );
    host.run_hook(&edited, "poststop", "twin", 0).ok();
    assert_eq!(host.leases().len(), 1);
    host.run_hook(&edited, "poststop", "mine", 0).ok();
    host.run_hook(&edited, "poststop", "mine", 0).ok();
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_lease_ends_with_its_process_though_poststop_never_runs() {
    let host = Host::new(1);
    let (_, process) = host.start("count=1");
    host.ask("count=1").exits(exit::NO_ROOM);
    // Not reaped: a zombie holds no GPU.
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
fn a_served_spec_is_left_alone_and_a_stale_one_is_served_afresh() {
    let host = Host::new(2);
    let first = host.grant("count=1");
    assert_eq!(json(&host.precreate(&first).ok()), first);
    assert_eq!(host.leases().len(), 1);

    host.run_hook(&first, "poststop", "first", 0).ok();
    host.grant("devices=0");
    let second = json(&host.precreate(&first).ok());
    let id = |spec| env_of(spec, "TFGPU_LEASE").unwrap();
    let node_of = |index| format!("\"{}\"", host.node(index));
    let text = second.to_string();
    assert!(
        !text.contains(id(&first)) && !text.contains(&node_of(0)) && text.contains(&node_of(1)),
        "{text}"
    );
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
    until("its child runs", || container.stdout().ends_with('\n'));
    host.run_hook(&edited, "createRuntime", "c", container.pid())
        .ok();
    let child = container.stdout().trim().parse().unwrap();
    let stranger = sleeper();
    host.set_processes(0, &[(child, 21_270), (stranger.pid(), 5000)]);

    let status = host.status();
    let sizes = ["capacity", "promised", "used", "outside", "room"]
        .map(|size| &status["gpus"][0][format!("{size}_bytes")]);
    assert_eq!(
        sizes.map(|size| size.as_u64().unwrap() / MIB),
        [81_080, QUARTER_MIB, 26_270, 5000, 54_810]
    );
    let lease = &status["leases"][0];
    assert_eq!(
        (&lease["gpus"][0]["used_bytes"], &lease["over_share"]),
        (&json!(21_270 * MIB), &json!(true))
    );
    assert_eq!(lease["user"], command("id -un").ok().trim());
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

#[test]
fn memory_of_a_job_that_just_ended_gets_a_second_reading() {
    let mut host = Host::new(1);
    host.driver_quirk(Quirk::LogsCalls);
    let settled = host.scenario_text();
    let readings = |host: &Host| {
        host.nvml_calls()
            .iter()
            .filter(|call| call.starts_with("nvmlInit"))
            .count()
    };

    host.set_processes(0, &[(OUTSIDER, 70_000)]);
    host.ask("fraction=0.5").exits(exit::NO_ROOM);
    assert_eq!(readings(&host), 1);

    host.set_processes(0, &[(u32::MAX >> 2, 70_000)]);
    write(host.nvml_folder.join("nvml.scenario.next"), settled);
    host.grant("fraction=0.5");
    assert_eq!(readings(&host), 2);
}
