//! `config.pb`, against bytes that TensorFlow wrote and against TensorFlow itself.

use crate::support::*;
use serde_json::Value;
use std::path::PathBuf;

/// The request that gives each vector.
const PRODUCIBLE: [(&str, &str); 5] = [
    ("quarter_growth", "fraction=0.25"),
    ("forty_no_growth", "fraction=0.4;allow-growth=false"),
    ("no_gpu", "count=99;fallback=cpu"),
    ("virtual_two_gpus", "fraction=0.5;count=2"),
    ("long_list", "fraction=0.125;count=48;allow-growth=false"),
];
/// These set `allow_soft_placement`, a fraction of 1 or one virtual device alone, or leave out the devices.
const NEVER_WRITTEN: [&str; 7] = [
    "quarter_growth_soft",
    "fraction_only",
    "two_gpus",
    "whole",
    "third",
    "virtual_one",
    "empty",
];

fn vectors() -> Vec<Value> {
    items(&json(&read(repo("tests/fixtures/configproto_vectors.json")))["vectors"]).to_vec()
}

fn produce(name: &str, request: &str) -> (Host, PathBuf) {
    let mut host = Host::new(if name == "long_list" { 48 } else { 2 });
    if name == "virtual_two_gpus" {
        // Halves of these, less the default reserve, are 4096 and 10240 MiB.
        host.change(|scenario| {
            scenario.cards[0].capacity = 9216;
            scenario.cards[1].capacity = 21_504;
        });
    } else {
        host.configure("context_reserve = '0MiB'");
    }
    let file = host.mounted(&host.grant(request), "config.pb");
    (host, file)
}

#[test]
fn the_bytes_are_tensorflows() {
    for vector in vectors() {
        if NEVER_WRITTEN.contains(&vector["name"].as_str().unwrap()) {
            continue;
        }
        let (name, request) = PRODUCIBLE
            .iter()
            .find(|(name, _)| vector["name"] == *name)
            .unwrap();
        let (_host, file) = produce(name, request);
        let hex: String = std::fs::read(file)
            .unwrap()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        assert_eq!(hex, vector["hex"].as_str().unwrap(), "{name}");
    }
}

#[test]
#[ignore = "needs TensorFlow"]
fn tensorflow_parses_the_file() {
    let mut produced: Vec<_> = PRODUCIBLE
        .iter()
        .map(|(name, request)| produce(name, request))
        .collect();
    let mut expected: Vec<Value> = PRODUCIBLE
        .iter()
        .map(|(name, _)| vectors().iter().find(|v| v["name"] == *name).unwrap()["text"].clone())
        .collect();
    let quarter = format!(
        "  per_process_gpu_memory_fraction: {}\n",
        0.25 - 1024.0 / 81_080.0
    );
    for (request, fraction) in [("fraction=0.25", quarter.as_str()), ("count=1", "")] {
        let host = Host::new(1);
        let file = host.mounted(&host.grant(request), "config.pb");
        produced.push((host, file));
        let options = format!("{fraction}  allow_growth: true\n  visible_device_list: \"0\"\n");
        expected.push(
            format!(
                "device_count {{\n  key: \"GPU\"\n  value: 1\n}}\ngpu_options {{\n{options}}}\n"
            )
            .into(),
        );
    }
    let script = "import json, sys, tensorflow as tf\nfrom google.protobuf.text_format import Parse\n\
                  for path, text in zip(sys.argv[1:], json.load(sys.stdin)):\n    \
                  got = tf.compat.v1.ConfigProto.FromString(open(path, 'rb').read())\n    \
                  print(got == Parse(text, tf.compat.v1.ConfigProto()) or got)";
    for python in ["tensorflow/bin/python", "tensorflow1/bin/python"] {
        let mut python = std::process::Command::new(tool(python));
        python
            .args(["-c", script])
            .args(produced.iter().map(|(_, file)| file));
        assert_eq!(
            python.feed(&Value::from(expected.clone()).to_string()).ok(),
            "True\n".repeat(expected.len())
        );
    }
}
