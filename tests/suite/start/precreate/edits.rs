//! What the hook writes into a spec, and what it leaves as it was.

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
        Value::Array(list) if EXTENDED.contains(&at) => {
            // The engine's spec may have had no such list.
            list.truncate(original.as_array().map_or(0, Vec::len));
        }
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
