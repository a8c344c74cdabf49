//! The hook runs as root on any spec, so no spec may make it take much memory.

use crate::support::*;
use procfs::process::Process;
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, Read};
use std::process::Stdio;

const MEMORY_LIMIT: u64 = 128 * MIB;
/// Just under the limits in `docs/reference.md`, with room for the rest of the spec.
const NEARLY_MAX_BYTES: usize = (16 << 20) - (64 << 10);
const NEARLY_MAX_VALUES: usize = 97_000;

/// Runs the hook with no more memory than the limit for its data, so that it fails if it needs more.
fn precreate(host: &Host, input: &str) -> Outcome {
    host.program("sh", "-c")
        .arg(format!(
            "ulimit -d {} && exec \"$0\" hook precreate",
            MEMORY_LIMIT >> 10
        ))
        .arg(TFGPU)
        .feed(input)
}

/// Podman's spec with this request, and with `value` as one more annotation.
fn with_annotation(request: &str, value: &str) -> String {
    let usual = spec("podman-5", request).to_string();
    let start = "\"annotations\":{";
    usual.replacen(start, &format!("{start}\"x\":{value},"), 1)
}

fn millions_of_zeros() -> String {
    format!("[{}0]", "0,".repeat(7 << 20))
}

#[test]
fn a_spec_with_millions_of_values_is_refused_with_the_limit() {
    let host = Host::new(1);
    let outcome = precreate(&host, &with_annotation("count=1", &millions_of_zeros()));
    assert_has(&outcome.exits(exit::INVALID), "over 100000 JSON values");
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn such_a_spec_passes_through_if_it_asks_for_nothing() {
    let input = with_annotation("", &millions_of_zeros());
    assert!(precreate(&Host::new(1), &input).ok() == input);
}

/// Podman's spec at both limits: its values nest as `wrap` has them, and `variable` fills the rest.
fn at_both_limits(wrap: fn(Value) -> Value, variable: &str, filler: &str) -> String {
    const DEPTH: usize = 100;
    let nested = (1..DEPTH).fold(json!(0), |inner, _| wrap(inner));
    let mut large = spec("podman-5", "fraction=0.5");
    large["annotations"]["x"] = vec![nested; NEARLY_MAX_VALUES / DEPTH].into();
    let room = NEARLY_MAX_BYTES - large.to_string().len();
    // The line break is escaped in JSON, which makes the parser copy the text once more.
    let entry = format!("{variable}=\n{}", filler.repeat(room));
    large["process"]["env"]
        .as_array_mut()
        .unwrap()
        .push(entry.into());
    large.to_string()
}

/// The hook's peak resident memory, without its code, which is several times larger in a debug build.
/// It is read while the hook waits to write its output into a pipe.
fn peak_of_a_grant(input: &str) -> u64 {
    let host = Host::new(1);
    write(host.path("spec.json"), input);
    let mut hook = host
        .tfgpu("hook precreate")
        .stdin(File::open(host.path("spec.json")).unwrap())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = hook.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    let status = Process::new(hook.id().cast_signed())
        .unwrap()
        .status()
        .unwrap();
    io::copy(&mut output, &mut io::sink()).unwrap();
    assert!(hook.wait().unwrap().success());
    assert_eq!(host.leases().len(), 1);
    (status.vmhwm.unwrap() - status.rssfile.unwrap()) << 10
}

#[test]
fn the_costliest_specs_within_the_limits_are_served_within_the_memory_limit() {
    for input in [
        at_both_limits(|inner| json!([inner]), "LARGE", "x"),
        at_both_limits(|inner| json!({"a": inner}), "PYTHONPATH", ":"),
    ] {
        let peak = peak_of_a_grant(&input);
        assert!(peak < MEMORY_LIMIT, "{} MiB", peak / MIB);
    }
}
