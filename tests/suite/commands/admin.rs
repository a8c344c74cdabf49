//! The commands that show and steer a host.

use crate::support::*;
use unicode_width::UnicodeWidthStr;

const NASTY: &str = "a\"b\\c\nd\u{1b}[2J\u{9b}界界界界界界界界界界界界";
const NASTY_AS_TEXT: &str = r#"a"b\c\nd\u{1b}[2J\u{9b}界界界界界界界界界界界界"#;

/// A cordon, an outsider, a sick card, a container with a hostile name, and a waiter.
fn busy() -> (Host, [Background; 2]) {
    let mut host = Host::new(4);
    let mut named = spec("podman-5", "fraction=0.5");
    named["hostname"] = NASTY.into();
    let edited = json(&host.precreate(&named).ok());
    let container = sleeper();
    host.run_hook(&edited, "createRuntime", "container", container.pid())
        .ok();
    host.set_processes(0, &[(container.pid(), QUARTER_MIB), (OUTSIDER, 8108)]);
    host.quirk(3, Quirk::Fails("Memory", nvml::GPU_IS_LOST));
    host.tfgpu("cordon 2 --reason").arg(NASTY).ok();
    let waiter = host.job("--count 2 --wait 5m");
    (host, [container, waiter])
}

#[test]
fn status_fits_80_columns_and_keeps_names_as_text() {
    let (host, _running) = busy();
    let table = host.tfgpu("status").ok();
    assert!(
        table
            .lines()
            .all(|line| line.width() <= 80 && !line.contains(char::is_control)),
        "{table}"
    );
    for expected in [
        "Available now: a share of up to 79.1GiB, or 1 whole GPU",
        "[#####=====!!........]",
        r#"a"b\c\nd"#,
        "WAITING",
    ] {
        assert_has(&table, expected);
    }
    assert_eq!(host.leases()[0]["name"], NASTY);
    assert!(
        !host
            .tfgpu("status --json")
            .ok()
            .contains(['\u{1b}', '\u{9b}'])
    );
}

#[test]
fn colour_is_for_a_terminal_that_does_not_refuse_it() {
    use std::io::Read;
    let host = Host::new(1);
    for (no_color, coloured) in [("", true), ("1", false)] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut shown = [0; 4096];
        host.tfgpu("status")
            .env("NO_COLOR", no_color)
            .env("TERM", "xterm")
            .stdout(terminal.slave)
            .status()
            .unwrap();
        let length = std::fs::File::from(terminal.master)
            .read(&mut shown)
            .unwrap();
        assert_eq!(shown[..length].contains(&0x1b), coloured);
    }
}

#[test]
fn watch_repeats_and_ends_quietly_with_its_pipe() {
    let host = Host::new(1);
    let said = host
        .program("sh", "-c")
        .arg(format!("{TFGPU} status --json --watch 10ms | head -n 3"))
        .run()
        .exits(exit::DONE);
    assert_eq!(
        said.lines()
            .map(|line| json(line)["whole_gpus"].clone())
            .collect::<Vec<_>>(),
        [1, 1, 1]
    );
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_reads_the_metrics_and_names_stay_text() {
    let (mut host, _running) = busy();
    let script = "import sys; from prometheus_client.parser import text_string_to_metric_families as read\n\
                  for family in read(sys.stdin.read()):\n for s in family.samples: print(s.name, s.labels.get('name', s.labels.get('gpu')), int(s.value))";
    let parsed = |host: &Host| {
        host.tfgpu("metrics --output")
            .arg(host.path("tfgpu.prom"))
            .ok();
        let text = read(host.path("tfgpu.prom"));
        host.program(tool("prometheus/usr/bin/promtool"), "check metrics")
            .feed(&text)
            .ok();
        host.program(tool("linters/bin/python"), "-c")
            .arg(script)
            .feed(&text)
            .ok()
    };
    let used = format!(
        "tfgpu_lease_used_bytes {NASTY_AS_TEXT} {}\n",
        QUARTER_MIB * MIB
    );
    let samples = parsed(&host);
    for expected in [
        &used,
        "tfgpu_gpu_cordoned 2 1\n",
        "tfgpu_gpu_healthy 3 0\n",
        "tfgpu_waiters None 1\n",
    ] {
        assert_has(&samples, expected);
    }
    host.change(|scenario| scenario.quirks = vec![Quirk::Fails("Init", nvml::DRIVER_NOT_LOADED)]);
    assert_has(&parsed(&host), "tfgpu_up None 0\n");
}

#[test]
fn explain_goes_card_by_card_and_reserves_nothing() {
    let mut host = Host::new(2);
    host.change(|scenario| scenario.cards[0].ownerless = 70_000);
    assert_eq!(
        host.tfgpu("explain --fraction 0.25").ok(),
        "fraction=0.25 would get 19.7GiB of GPU 1\n  GPU 0    10.8GiB room  68.3GiB is in use outside tfgpu\n  GPU 1    fits          79.1GiB room\n"
    );
    assert_has(
        &host.tfgpu("explain --count 2").run().exits(exit::NO_ROOM),
        "no room for 2 whole GPUs",
    );
    assert_has(
        &host.tfgpu("explain --count 2 --fallback cpu").ok(),
        "would start with no GPU",
    );
    host.tfgpu("explain --devices 7").run().exits(exit::INVALID);
    assert!(!host.path("state").exists());
}

#[test]
fn a_cordon_follows_its_card_across_reboots() {
    let mut host = Host::new(3);
    host.tfgpu("cordon 0,1 --reason ECC").ok();
    assert_has(
        &host.ask("count=2").exits(exit::NO_ROOM),
        "GPU 0-1  cordoned  ECC",
    );
    std::fs::remove_dir_all(host.path("state")).unwrap();
    host.change(|scenario| scenario.cards.reverse());
    assert_eq!(host.chosen("fraction=0.1"), [0]);

    let states = |words: &str| {
        host.tfgpu(words).ok();
        host.gpu_states().join(" ")
    };
    assert_eq!(states("uncordon gpu-A00"), "ready cordoned ready");
    assert_eq!(states("cordon --all"), "cordoned cordoned cordoned");
    assert_eq!(states("uncordon 1"), "cordoned ready cordoned");
    assert_eq!(states("uncordon --all"), "ready ready ready");
    for (words, why) in [
        ("cordon 7", "no GPU here"),
        ("cordon GPU-a0", "several GPUs"),
        ("cordon ../x", "not a GPU's index"),
        ("cordon", "<GPU>"),
    ] {
        assert_has(&host.tfgpu(words).run().exits(exit::INVALID), why);
    }
    states("cordon --all");
    host.quirk(2, Quirk::Fails("Handle", nvml::GPU_IS_LOST));
    host.change(|scenario| scenario.cards[2].uuid_cached = false);
    assert_has(
        &host.tfgpu("uncordon 0").run().exits(exit::HOST_FAULT),
        "GPU 2 does not tell its UUID",
    );
    host.change(|scenario| scenario.quirks = vec![Quirk::Fails("Init", nvml::UNKNOWN)]);
    host.tfgpu("cordon").arg(host.uuid(0)).ok();
    assert_eq!(
        json(&read(host.path("data/cordons").join(host.uuid(0)))),
        json(r#"{"version": 1, "reason": ""}"#)
    );
}

#[test]
fn release_ends_a_stuck_lease_and_a_running_one_only_by_force() {
    let host = Host::new(2);
    host.grant("count=1");
    let mut job = host.job("");
    let waiter = host.job("--count 2 --wait 5m");
    let status = host.status();
    let release = |record: &serde_json::Value, flag| {
        host.tfgpu("release")
            .arg(&record["id"].as_str().unwrap()[..8])
            .words(flag)
            .run()
    };
    release(&status["waiters"][0], "").ok();
    assert_has(
        &waiter.finish().exits(exit::NO_ROOM),
        "place in the queue was released",
    );
    release(&status["leases"][0], "").ok();
    assert_has(
        &release(&status["leases"][1], "").exits(exit::INVALID),
        "is still running",
    );
    release(&status["leases"][1], "--force").ok();
    assert!(job.is_running() && host.ledger_files() == 0);
    assert_has(
        &release(&status["leases"][1], "").exits(exit::INVALID),
        "no lease's ID starts with",
    );
}

#[test]
fn bash_completes_commands() {
    let script = command(TFGPU).words("completions bash").ok()
        + "COMP_WORDS=(tfgpu unc); COMP_CWORD=1; _tfgpu tfgpu unc tfgpu; echo $COMPREPLY";
    assert_eq!(command("bash").feed(&script).ok(), "uncordon\n");
}
