//! What other users, other boots and other releases leave in the ledger.

use crate::support::*;
use nix::fcntl::{Flock, FlockArg};
use std::fs::{self, File};
use std::os::unix::fs::symlink;

#[test]
fn links_fifos_and_huge_or_torn_files_neither_hang_nor_mislead() {
    let host = Host::new(1);
    let (spec, _container) = host.start("fraction=0.5");
    let record = read(host.record_path(&spec));
    let name = |number: u8, kind: &str| host.path(&format!("state/{number:016x}.{kind}"));
    let renamed = |number: u8| {
        record.replace(
            env_of(&spec, "TFGPU_LEASE").unwrap(),
            &format!("{number:016x}"),
        )
    };
    write(host.path("outside/record"), renamed(1));
    symlink(host.path("outside/record"), name(1, "lease")).unwrap();
    symlink("/dev/zero", name(2, "lease")).unwrap();
    nix::unistd::mkfifo(&name(3, "lease"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    File::create(name(4, "lease"))
        .unwrap()
        .set_len(1 << 36)
        .unwrap();
    write(name(5, "lease"), &renamed(5)[..record.len() / 2]);
    write(name(6, "lease"), &record);
    write(name(7, "lease"), "[".repeat(100_000));
    fs::create_dir(name(8, "lease")).unwrap();
    symlink(host.path("outside"), name(9, "files")).unwrap();
    symlink(host.path("outside/record"), name(10, "new")).unwrap();

    host.grant("fraction=0.5");
    host.ask("fraction=0.1").exits(exit::NO_ROOM);
    assert_eq!(host.leases().len(), 2);
    assert_eq!(items(&host.status()["ignored"]).len(), 8);
    assert_eq!(read(host.path("outside/record")), renamed(1));
}

#[test]
fn a_held_lock_is_named_and_stops_neither_status_nor_a_stop() {
    let host = Host::new(1);
    host.configure("lock_timeout = '300ms'");
    let (spec, container) = host.start("fraction=0.5");
    let _held = Flock::lock(
        File::open(host.path("state")).unwrap(),
        FlockArg::LockExclusive,
    )
    .unwrap();
    let refusal = host.ask("fraction=0.25").exits(exit::HOST_FAULT);
    assert_has(&refusal, &format!("(pid {}, ", std::process::id()));
    assert_has(&refusal, "locked for 300ms: end that process");
    assert_eq!(host.leases().len(), 1);
    host.run_hook(&spec, "poststop", "container", container.pid())
        .ok();
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_ledger_in_which_others_could_swap_files_is_refused() {
    let host = Host::new(1);
    command("install -d -m 777").arg(host.path("state")).ok();
    assert_has(
        &host.ask("count=1").exits(exit::HOST_FAULT),
        "must be a sticky directory",
    );
}

#[test]
fn a_reused_pid_or_a_new_boot_ends_a_lease_and_leaves_the_process_alone() {
    for (field, value) in [("start_time", json("1")), ("boot_id", "earlier".into())] {
        let host = Host::new(1);
        let (spec, mut stranger) = host.start("count=1");
        host.edit_record(&spec, |record| record[field] = value);
        host.grant("count=1");
        assert!(stranger.is_running());
        assert!(!host.record_path(&spec).exists());
    }
}

#[test]
fn a_newer_formats_record_takes_its_gpus_whole_and_is_never_removed() {
    let host = Host::new(2);
    let (spec, container) = host.start("fraction=0.25");
    host.edit_record(&spec, |record| {
        record["version"] = 2.into();
        record["gpus"] = serde_json::json!({host.uuid(0): {"slices": [1]}});
    });
    assert_has(
        &host.ask("fraction=0.1;devices=0").exits(exit::NO_ROOM),
        "(format 2)",
    );
    assert_eq!(host.chosen("count=1"), [1]);
    drop(container);
    assert_eq!(host.chosen("count=1"), [0]);
    assert!(host.record_path(&spec).exists());
}

#[test]
fn a_live_record_with_an_unknown_value_keeps_its_gpus_until_its_process_ends() {
    for (field, value) in [("limit", "elastic"), ("state", "paused")] {
        let host = Host::new(2);
        let (spec, container) = host.start("fraction=0.25");
        host.edit_record(&spec, |record| record[field] = value.into());
        assert_has(
            &host.ask("fraction=0.1;devices=0").exits(exit::NO_ROOM),
            "(unreadable)",
        );
        assert_eq!(host.status()["whole_gpus"], 1);

        drop(container);
        assert_eq!(host.chosen("count=2"), [0, 1]);
        assert_has(host.status()["ignored"][0].as_str().unwrap(), value);
    }
}
