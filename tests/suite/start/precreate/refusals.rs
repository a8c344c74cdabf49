//! What the hook refuses, with which message and exit code.

use crate::support::*;
use serde_json::json;

#[test]
fn a_request_that_cannot_be_met_has_its_exit_code_and_leaves_no_lease() {
    let host = Host::new(2);
    for (request, code, expected) in [
        (
            "fraction=25",
            exit::INVALID,
            "tfgpu: tfgpu.fraction=25 is above 1: did you mean 25%?",
        ),
        (
            "fraction=0.001",
            exit::INVALID,
            "ask for at least tfgpu.memory=576MiB",
        ),
        (
            "devices=5",
            exit::INVALID,
            "tfgpu.devices names 5, but this host's 2 GPUs do not include it",
        ),
        (
            "count=3",
            exit::NO_ROOM,
            "no room for 3 whole GPUs (count=3): this host has only 2 suitable GPUs",
        ),
        (
            "model=H100",
            exit::NO_ROOM,
            "no GPU on this host matches the request",
        ),
        (
            "memory=1T",
            exit::NO_ROOM,
            "start now with tfgpu.memory=79.1GiB",
        ),
    ] {
        assert_has(&host.ask(request).exits(code), expected);
    }
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_misshapen_spec_is_invalid_and_leaves_no_lease() {
    let host = Host::new(2);
    let mut misshapen = spec("podman-5", "count=1");
    misshapen["linux"] = json!([]);
    misshapen["hooks"] = json!([]);
    assert_has(
        &host.precreate(&misshapen).exits(exit::INVALID),
        "has the wrong type",
    );
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_driver_that_is_not_loaded_fails_even_a_request_with_a_fallback() {
    let mut host = Host::new(2);
    host.driver_quirk(Quirk::Fails("nvmlInit", nvml::DRIVER_NOT_LOADED));
    assert_has(
        &host.ask("count=1;fallback=cpu").exits(exit::HOST_FAULT),
        "the NVIDIA driver is not loaded",
    );
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_missing_driver_is_the_hosts_fault() {
    let host = Host::new(2);
    std::fs::remove_dir_all(host.path("driver")).unwrap();
    assert_has(
        &host.ask("count=1").exits(exit::HOST_FAULT),
        "no NVIDIA driver",
    );
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_broken_config_file_is_named_with_its_line() {
    let host = Host::new(2);
    host.configure("polcy = 'pack'");
    assert_has(
        &host.ask("count=1").exits(exit::HOST_FAULT),
        "config.toml line 6: unknown key polcy",
    );
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_spec_that_cannot_be_delivered_gives_its_room_back() {
    let host = Host::new(1);
    let mut closed = host.program("sh", "-c");
    let outcome = closed
        .args(["exec \"$0\" hook precreate >/dev/full", TFGPU])
        .feed(&spec("podman-5", "count=1").to_string());
    assert_has(
        &outcome.exits(exit::HOST_FAULT),
        "cannot write to standard output",
    );
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_refusal_says_who_has_each_card_and_what_would_fit() {
    let mut host = Host::new(5);
    let (_, greedy) = host.start("fraction=0.5;devices=0");
    let outsider = sleeper();
    host.grant("devices=2-4;count=3");
    host.change(|scenario| {
        scenario.cards[0].processes = vec![(greedy.pid(), 71_864)];
        scenario.cards[1].processes = vec![(outsider.pid(), 72_888)];
    });
    let me = own_user_name();
    let pid = outsider.pid();
    let said = host.ask("fraction=0.25").exits(exit::NO_ROOM);
    let expected = [
        "tfgpu: no room for 19.7GiB (fraction=0.25): the largest share available is 9GiB, on GPU 0"
            .to_owned(),
        format!("  GPU 0    9GiB room  {me}/378add8d8725 is 30.5GiB over its share"),
        format!("  GPU 1    8GiB room  {me} (pid {pid}, sleep) uses 71.1GiB outside tfgpu"),
        format!("  GPU 2-4  taken      {me}/378add8d8725, "),
        "start now with tfgpu.memory=9GiB, or queue with: tfgpu run --fraction 0.25 --wait 2h -- …"
            .to_owned(),
    ];
    assert_eq!(said.lines().count(), expected.len(), "{said}");
    for (line, start) in said.lines().zip(&expected) {
        assert!(line.starts_with(start), "{said}");
    }
    assert_eq!(host.chosen("memory=9GiB"), [0]);
}

/// Sends a spec that has one more field, with this JSON as its value, and returns the refusal.
fn refusal_of_extra_field(value: &str) -> String {
    let host = Host::new(1);
    let usual = spec("podman-5", "count=1").to_string();
    let input = usual.replacen('{', &format!("{{\"x\":{value},"), 1);
    let refusal = host
        .tfgpu("hook precreate")
        .feed(&input)
        .exits(exit::INVALID);
    assert_eq!(host.ledger_files(), 0);
    refusal
}

#[test]
fn an_oversized_spec_is_refused() {
    let long_text = format!("\"{}\"", "x".repeat(16 << 20));
    assert_has(&refusal_of_extra_field(&long_text), "over 16MiB");
}

#[test]
fn an_overnested_spec_is_refused() {
    let deep_array = "[".repeat(50_000) + &"]".repeat(50_000);
    assert_has(&refusal_of_extra_field(&deep_array), "recursion limit");
}
