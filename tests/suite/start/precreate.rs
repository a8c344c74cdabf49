//! `tfgpu hook precreate`: what it chooses, writes and refuses.

use crate::support::*;
use serde_json::{Value, json};

const SPECS: [&str; 5] = [
    "podman-5",
    "podman-4-rootless",
    "docker-26",
    "cri-o-1.37",
    "containerd-1.7-container",
];

/// The MiB that a framework may use of this much memory on one GPU.
fn usable_mib(host: &Host, memory: &str, gpu: usize) -> f64 {
    let spec = host.grant(&format!("memory={memory};devices={gpu}"));
    let fraction: f64 = env_of(&spec, "TFGPU_FRACTION").unwrap().parse().unwrap();
    (fraction * host.scenario.cards[gpu].capacity as f64).round()
}

#[test]
fn the_context_reserve_suits_the_gpu() {
    let mut host = Host::new(2);
    host.change(|scenario| scenario.cards[1].capacity = 24_000);
    assert_eq!(usable_mib(&host, "8GiB", 0), 8192.0 - 1024.0);
    assert_eq!(usable_mib(&host, "8GiB", 1), 8192.0 - 512.0);
}

#[test]
fn a_small_share_of_a_large_gpu_keeps_the_small_reserve() {
    assert_eq!(usable_mib(&Host::new(1), "576MiB", 0), 576.0 - 512.0);
}

#[test]
fn the_config_file_sets_the_context_reserve() {
    let host = Host::new(1);
    host.configure("context_reserve = '512MiB'");
    assert_eq!(usable_mib(&host, "8GiB", 0), 8192.0 - 512.0);
    host.configure("context_reserve = 'Auto'");
    assert_eq!(usable_mib(&host, "8GiB", 0), 8192.0 - 1024.0);
}

#[test]
fn of_96_quarters_at_once_exactly_four_get_each_card() {
    let host = Host::new(8);
    let input = spec("podman-5", "fraction=0.25").to_string();
    let running: Vec<Background> = (0..96)
        .map(|_| host.tfgpu("hook precreate").start(&input))
        .collect();
    let mut on_card = [0; 8];
    for outcome in running.into_iter().map(Background::finish) {
        if outcome.status.success() {
            let spec = json(&outcome.stdout);
            let gpus = host.indices(env_of(&spec, "TFGPU_GPUS").unwrap());
            on_card[gpus[0]] += 1;
        } else {
            assert_has(&outcome.exits(exit::NO_ROOM), "tfgpu: no room");
        }
    }
    assert_eq!(on_card, [4; 8]);
    assert_eq!(host.leases().len(), 32);
}

#[test]
fn min_free_picks_cards_with_that_much_free() {
    let mut host = Host::new(4);
    for (index, free) in [1023, 1024, 500, 9000].into_iter().enumerate() {
        host.change(|scenario| {
            scenario.cards[index].processes = vec![(OUTSIDER, driver::CAPACITY - free)]
        });
    }
    assert_has(
        &host.ask("count=3;min-free=1024MiB").exits(exit::NO_ROOM),
        "there is room on only 2 GPUs",
    );
    assert_eq!(host.chosen("count=2;min-free=1024MiB"), [1, 3]);
}

#[test]
fn named_devices_become_the_containers_0_and_1() {
    let host = Host::new(4);
    let edited = host.grant("devices=3 2;count=2");
    assert_eq!(env_of(&edited, "CUDA_VISIBLE_DEVICES"), Some("0,1"));
    assert_eq!(host.indices(env_of(&edited, "TFGPU_GPUS").unwrap()), [2, 3]);
    let nodes: Vec<&str> = paths_in(&edited)
        .into_iter()
        .filter(|path| path.starts_with("/dev/nvidia"))
        .collect();
    assert_eq!(
        nodes,
        [
            "/dev/nvidia3",
            "/dev/nvidia0",
            "/dev/nvidiactl",
            "/dev/nvidia-uvm",
            "/dev/nvidia-uvm-tools"
        ]
    );
}

#[test]
fn a_gpu_is_found_by_the_start_of_its_uuid_in_any_case() {
    let host = Host::new(4);
    let start = host.uuid(2)[..8].to_uppercase();
    assert_eq!(host.chosen(&format!("fraction=0.1;devices={start}")), [2]);
}

#[test]
fn a_gpu_is_found_by_part_of_its_model() {
    let mut host = Host::new(4);
    host.change(|scenario| scenario.cards[3].name = "NVIDIA RTX A6000".into());
    assert_eq!(host.chosen("fraction=0.2;model=rtx"), [3]);
}

#[test]
fn the_policy_comes_from_the_request_or_else_the_config_file() {
    let host = Host::new(4);
    host.grant("fraction=0.1;devices=2");
    host.grant("fraction=0.2;devices=3");
    assert_eq!(host.chosen("fraction=0.1;policy=pack"), [3]);
    assert_eq!(host.chosen("fraction=0.1"), [0]);
    host.configure("policy = 'pack'");
    assert_eq!(host.chosen("fraction=0.1"), [3]);
}

/// Takes out of `edited` what tfgpu appended, leaving what `original` had.
fn without_additions(edited: &mut Value, original: &Value, at: &str) {
    const EXTENDED: [&str; 6] = [
        "/process/env",
        "/mounts",
        "/linux/devices",
        "/linux/resources/devices",
        "/hooks/createRuntime",
        "/hooks/poststop",
    ];
    match edited {
        Value::Array(list) if EXTENDED.contains(&at) => list.truncate(items(original).len()),
        Value::Object(map) => map.retain(|key, value| {
            let at = format!("{at}/{key}");
            without_additions(value, &original[key], &at);
            original.get(key).is_some() || !EXTENDED.iter().any(|ours| ours.starts_with(&at))
        }),
        _ => {}
    }
}

#[test]
fn every_recorded_spec_keeps_all_that_is_not_ours() {
    let host = Host::new(2);
    for name in SPECS {
        let mut original = spec(name, "fraction=0.25");
        original["zFuture"] = json(
            r#"{"z":18446744073709551615,"a":[-9223372036854775808,1.10,123456789012345678901234567890]}"#,
        );
        original["process"]["capabilities"]["bounding"] =
            json!(["CAP_FUTURE", "CAP_CHOWN", "CAP_AUDIT_WRITE"]);
        let env = original["process"]["env"].as_array_mut().unwrap();
        env.retain(|entry| !entry.as_str().unwrap().starts_with("PATH="));
        original["mounts"][0]["future"] = json!({"é": null});
        let output = host.precreate(&original).ok();
        assert_has(
            &output,
            "18446744073709551615,\"a\":[-9223372036854775808,1.10,123456789012345678901234567890]",
        );
        let mut edited = json(&output);
        assert_eq!(env_of(&edited, "TFGPU_MEMORY_MIB"), Some("20270"), "{name}");
        without_additions(&mut edited, &original, "");
        assert_eq!(edited.to_string(), original.to_string(), "{name}");
    }
}

#[test]
fn what_asks_for_nothing_passes_byte_for_byte_on_a_broken_host() {
    let host = Host::new(1);
    std::fs::remove_dir_all(host.path("driver")).unwrap();
    host.configure("[[[");
    let recorded = |name| read(repo(&format!("tests/fixtures/specs/{name}.json")));
    let silent = SPECS.map(|name| recorded(name).replace("\"tfgpu.fraction\"", "\"other\""));
    for input in silent
        .into_iter()
        .chain([recorded("containerd-1.7-sandbox"), "not json".into()])
    {
        assert_eq!(host.tfgpu("hook precreate").feed(&input).ok(), input);
    }
    assert!(!host.path("state").exists());
}

#[test]
fn env_is_replaced_and_a_shell_can_source_it() {
    let host = Host::new(2);
    let mut original = spec("podman-5", "memory=8GiB;allow_growth=no;autoload=no");
    original["process"]["env"] = json!([
        "CUDA_VISIBLE_DEVICES=7",
        "LD_LIBRARY_PATH=/old",
        "LD_LIBRARY_PATH=/cuda",
        "NVIDIA_VISIBLE_DEVICES=all",
        "TF_DEVICE_MIN_SYS_MEMORY_IN_MB=1",
        "CUDA_VISIBLE_DEVICES_2=kept",
    ]);
    let edited = json(&host.precreate(&original).ok());
    let mut expected = vec![
        "CUDA_DEVICE_ORDER=PCI_BUS_ID".into(),
        "CUDA_VISIBLE_DEVICES=0".into(),
        "CUDA_VISIBLE_DEVICES_2=kept".into(),
        "LD_LIBRARY_PATH=/run/tfgpu/lib:/cuda".into(),
        "LIBRARY_PATH=/run/tfgpu/lib".into(),
        "NVIDIA_VISIBLE_DEVICES=void".into(),
        "TFGPU_CONFIG_PROTO=/run/tfgpu/config.pb".into(),
        format!("TFGPU_FRACTION={}", 7168.0 / 81_080.0),
        format!("TFGPU_GPUS={}", host.uuid(0)),
        format!("TFGPU_LEASE={}", host.leases()[0]["id"].as_str().unwrap()),
        "TFGPU_MEMORY_MIB=8192".into(),
        "TF_FORCE_GPU_ALLOW_GROWTH=false".to_owned(),
    ];
    let mut got: Vec<&str> = items(&edited["process"]["env"])
        .iter()
        .map(|entry| entry.as_str().unwrap())
        .collect();
    got.sort_unstable();
    assert_eq!(got, expected);

    let mut shell = command("sh -c");
    shell
        .arg(". \"$0\"; /usr/bin/env")
        .arg(host.mounted(&edited, "env"))
        .env_clear();
    let sourced = shell
        .env("LD_LIBRARY_PATH", "/cuda")
        .env("CUDA_VISIBLE_DEVICES_2", "kept")
        .ok();
    expected.retain(|entry| !sourced.lines().any(|line| line == entry));
    assert_eq!(expected, [""; 0]);
}

#[test]
fn added_hooks_have_an_absolute_path_and_a_fixed_env() {
    let edited = Host::new(1).grant("count=1");
    for stage in ["createRuntime", "poststop"] {
        let hook = &edited["hooks"][stage][0];
        assert_eq!(
            hook["path"].as_str().map(Into::into),
            std::fs::canonicalize(TFGPU).ok()
        );
        assert_eq!(
            hook["env"],
            json!(["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"])
        );
    }
}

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

#[test]
fn fallback_starts_with_no_gpu() {
    let host = Host::new(1);
    host.grant("count=1");
    let edited = host.grant("fraction=0.5;fallback=cpu");
    assert_eq!(env_of(&edited, "CUDA_VISIBLE_DEVICES"), Some(""));
    assert!(!edited.to_string().contains("/dev/nvidia"));
    assert!(!edited.to_string().contains("libcuda"));
    assert_eq!(host.leases()[1]["gpus"], json!([]));
}

#[test]
fn each_decision_is_one_line_in_syslog() {
    let host = Host::new(1);
    let syslog = std::os::unix::net::UnixDatagram::bind(host.path("syslog")).unwrap();
    let mut named = spec("podman-5", "count=1");
    named["hostname"] = "two\nlines".into();
    host.precreate(&named).ok();
    host.precreate(&named).exits(exit::NO_ROOM);
    syslog.set_nonblocking(true).unwrap();
    let mut buffer = [0; 2048];
    let mut lines = Vec::new();
    while let Ok(length) = syslog.recv(&mut buffer) {
        lines.push(String::from_utf8_lossy(&buffer[..length]).into_owned());
    }
    assert_eq!(lines.len(), 2, "{lines:?}");
    for line in &lines {
        assert!(line.starts_with("<14>tfgpu["), "{line}");
        assert!(!line.contains('\n'), "{line}");
    }
    assert_has(
        &lines[0],
        &format!("for two\\nlines: 79.1GiB of GPU 0 ({})", host.uuid(0)),
    );
    assert_has(&lines[1], ": two\\nlines: no room for a whole GPU");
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

#[test]
fn a_scheduled_pods_container_gets_what_was_assigned_to_it_and_no_more() {
    let host = Host::new(2);
    let mut pod = spec(
        "containerd-1.7-container",
        &format!("count=1;assigned=main={}", host.uuid(1)),
    );
    for (name, expected) in [("debugger", None), ("main", Some(host.uuid(1)))] {
        pod["annotations"]["io.kubernetes.cri.container-name"] = name.into();
        assert_eq!(
            env_of(&json(&host.precreate(&pod).ok()), "TFGPU_GPUS"),
            expected
        );
    }
    host.precreate(&pod).exits(exit::NO_ROOM);
}
