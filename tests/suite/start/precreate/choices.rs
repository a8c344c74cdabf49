//! Which GPUs the hook chooses, and how it logs its decision.

use crate::support::*;
use serde_json::json;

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
fn a_model_that_the_host_lacks_is_refused_although_another_name_contains_it() {
    let mut host = Host::new(2);
    host.change(|scenario| scenario.cards[1].name = "NVIDIA H200".into());
    for model in ["A10", "H20"] {
        let refusal = host.tfgpu(&format!("run --model {model} true")).run();
        assert_has(
            &refusal.exits(exit::NO_ROOM),
            "its models are NVIDIA A100-SXM4-80GB, NVIDIA H200\n",
        );
    }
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
