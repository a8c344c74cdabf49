//! A GPU that hangs NVML, crashes it or vanishes must neither stop nor renumber the others.

use crate::support::engines::*;
use crate::support::*;
use std::fs;

const HANGS_IN_INIT: Quirk = Quirk::Hangs("open");

/// Four GPUs, of which GPU 1 has the quirk.
fn sick_host(quirk: Quirk) -> Host {
    sicken(Host::new(4), quirk)
}

fn sicken(mut host: Host, quirk: Quirk) -> Host {
    host.configure("nvml_timeout = '2s'");
    host.driver_quirk(Quirk::LogsCalls);
    host.quirk(1, quirk);
    host
}

/// The GPUs whose nodes NVML has opened since the last look.
fn opened(host: &Host) -> Vec<usize> {
    host.nvml_calls()
        .iter()
        .filter_map(|call| call.strip_prefix("open ")?.parse().ok())
        .collect()
}

#[test]
#[ignore = "needs root or user namespaces"]
fn a_request_that_names_only_the_sick_gpu_finds_that_out_too() {
    let host = sick_host(HANGS_IN_INIT);
    for _ in 0..2 {
        opened(&host);
        let refusal = host.ask("devices=1").exits(exit::HOST_FAULT);
        assert_has(&refusal, "GPU 1 does not answer");
    }
    assert!(!opened(&host).contains(&1));
}

#[test]
#[ignore = "needs root or user namespaces"]
fn a_gpu_that_stops_nvml_is_found_once_and_left_out_until_it_is_uncordoned() {
    for (quirk, reason) in [
        (HANGS_IN_INIT, "does not answer"),
        (Quirk::Crashes("open"), "makes NVML crash"),
        (Quirk::Hangs("Memory"), "does not answer"),
        (Quirk::Crashes("Memory"), "makes NVML crash"),
    ] {
        let mut host = sick_host(quirk.clone());
        assert_eq!(host.chosen("fraction=0.1;count=3"), [0, 2, 3], "{quirk:?}");
        opened(&host);
        host.grant("fraction=0.1");
        assert_eq!(opened(&host), [0, 2, 3], "{quirk:?}");

        let refusal = host.ask("devices=1").exits(exit::HOST_FAULT);
        assert_has(&refusal, &format!("GPU 1 {reason}"));
        assert_has(&refusal, "run tfgpu uncordon 1");
        assert_eq!(host.gpu_states(), ["ready", "unusable", "ready", "ready"]);
        assert_has(
            &host.doctor().run().exits(exit::HOST_FAULT),
            &format!("GPU 1 {reason}"),
        );
        assert!(!opened(&host).contains(&1), "{quirk:?}");

        host.heal(1);
        assert_has(&host.tfgpu("uncordon 1").ok(), "GPU 1 will be tried again");
        assert_eq!(host.chosen("devices=1"), [1]);
    }
}

#[test]
fn a_gpu_that_crashes_nvml_after_it_opens_is_left_out_even_where_it_cannot_be_hidden() {
    let host = sick_host(Quirk::Crashes("Memory"));
    assert_eq!(host.chosen("fraction=0.1;count=3"), [0, 2, 3]);
    host.nvml_calls();
    assert_eq!(host.chosen("fraction=0.1;count=3"), [0, 2, 3]);
    assert!(
        !host
            .nvml_calls()
            .contains(&"nvmlDeviceGetMemoryInfo_v2 1".into())
    );
}

#[test]
fn a_gpu_that_stalls_for_less_than_the_timeout_is_not_held_against() {
    let mut host = sick_host(Quirk::TakesMs("Utilization", 7000));
    host.configure("");
    // The stall outlasts the first reading and the GPU's own, and is over by the last.
    let start = host.tfgpu("run --count 4 true").start("");
    until("each GPU is read alone", || {
        read_calls(&host).matches("nvmlInit").count() == 5
    });
    host.heal(1);
    start.finish().ok();
}

fn read_calls(host: &Host) -> String {
    fs::read_to_string(host.nvml_folder.join("nvml.calls")).unwrap_or_default()
}

#[test]
#[ignore = "needs root or user namespaces"]
fn a_hung_gpu_is_found_among_others_that_are_slow_to_open() {
    let mut host = sick_host(HANGS_IN_INIT);
    host.change(|scenario| scenario.cards.truncate(2));
    host.configure("nvml_timeout = '8s'");
    host.quirk(0, Quirk::TakesMs("open", 6000));
    assert_eq!(host.chosen("count=1"), [0]);
}

/// Makes it seem that GPU 1 was last tried when the machine booted.
fn backdate_note_on_gpu_1(host: &Host) {
    let note = host.path("data/notes/sick-0000:11:00.0");
    let mut record = json(&read(&note));
    record["note"]["since"] = 0.into();
    record["note"]["tested"] = 0.into();
    write(&note, record.to_string());
}

fn uptime_seconds() -> f64 {
    let uptime = read("/proc/uptime");
    uptime.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn status_tries_a_sick_gpu_again_after_a_while_and_a_start_never_does() {
    let mut host = sick_host(Quirk::Crashes("Memory"));
    host.grant("fraction=0.1");
    until("the machine has been up for a minute", || {
        uptime_seconds() > 60.0
    });
    backdate_note_on_gpu_1(&host);
    assert_eq!(host.gpu_states()[1], "unusable");

    host.heal(1);
    assert_eq!(host.gpu_states()[1], "unusable");
    backdate_note_on_gpu_1(&host);
    host.ask("devices=1").exits(exit::HOST_FAULT);
    assert_eq!(host.gpu_states()[1], "ready");
    host.grant("devices=1");
}

#[test]
fn a_fault_of_the_whole_driver_is_held_against_no_gpu() {
    let mut host = Host::new(4);
    host.configure("nvml_timeout = '2s'");
    host.grant("fraction=0.1");
    for quirk in [
        Quirk::Crashes("Init"),
        Quirk::Fails("Init", nvml::UNKNOWN),
        Quirk::Hangs("Init"),
    ] {
        host.change(|scenario| scenario.quirks = vec![quirk]);
        assert_has(&host.ask("fraction=0.1").exits(exit::HOST_FAULT), "NVML");
    }
    host.change(|scenario| scenario.quirks.clear());
    assert_eq!(host.chosen("fraction=0.1;count=4"), [0, 1, 2, 3]);
}

#[test]
#[ignore = "needs root or user namespaces"]
fn a_start_never_opens_a_cordoned_gpu() {
    let mut host = sick_host(HANGS_IN_INIT);
    host.tfgpu("cordon 1 --reason hangs").ok();
    host.quirk(0, Quirk::OnNvLink);
    host.quirk(3, Quirk::OnNvLink);
    assert_eq!(host.chosen("count=2"), [0, 3]);
    assert_eq!(opened(&host), [0, 2, 3]);
    assert_has(
        &host.ask("fraction=0.5;devices=1").exits(exit::NO_ROOM),
        "GPU 1    cordoned  hangs",
    );
    assert_has(
        &host.tfgpu("explain --fraction 0.5").ok(),
        "would get 39.5GiB of GPU 2",
    );
    host.tfgpu("run --devices 2 true").ok();
    assert!(!opened(&host).contains(&1));
}

#[test]
#[ignore = "needs root or user namespaces"]
fn nothing_that_reads_again_and_again_opens_a_cordoned_gpu() {
    let mut host = Host::new(2);
    host.driver_quirk(Quirk::LogsCalls);
    host.tfgpu("cordon 1").ok();
    host.nvml_calls();

    let metrics = host.tfgpu("metrics").ok();
    assert_has(&metrics, "tfgpu_gpu_promised_bytes{gpu=\"1\"");
    assert!(
        !metrics.contains("tfgpu_gpu_used_bytes{gpu=\"1\""),
        "{metrics}"
    );
    assert_eq!(opened(&host), [0]);
    #[cfg(feature = "cluster")]
    {
        let report = json(&host.program(scheduling::CLUSTER, "report").ok());
        assert_eq!(report["cards"][1]["cordon"], "");
        assert_eq!(opened(&host), [0]);
    }
    let watch = host.tfgpu("status --watch").start("");
    until("it has printed", || watch.stdout().contains("cordoned"));
    assert!(!opened(&host).contains(&1));
}

#[test]
#[ignore = "needs root or user namespaces"]
fn a_start_opens_nothing_where_all_gpus_are_cordoned() {
    let host = sick_host(HANGS_IN_INIT);
    host.tfgpu("cordon --all").ok();
    assert_has(&host.ask("fraction=0.5").exits(exit::NO_ROOM), "cordoned");
    assert_eq!(
        env_of(&host.grant("fraction=0.5;fallback=cpu"), "TFGPU_GPUS"),
        Some("")
    );
    assert_eq!(opened(&host), [0; 0]);
}

#[test]
fn a_job_does_not_wait_for_a_cordoned_gpu_that_is_too_small() {
    let host = Host::new(2);
    host.configure("[quota.users]\nroot = 1\n[quota]\ndefault = 1");
    host.tfgpu("cordon 1").ok();
    assert_has(
        &host
            .tfgpu("run --memory 100GiB --wait 5m true")
            .run()
            .exits(exit::NO_ROOM),
        "no room for 100GiB",
    );
}

#[test]
fn a_job_waits_for_a_cordoned_gpu_that_could_hold_it() {
    let host = Host::new(2);
    host.configure("[quota.users]\nroot = 1\n[quota]\ndefault = 1");

    host.tfgpu("cordon --all").ok();
    let waiter = host.tfgpu("run --memory 40GiB --wait 5m true").start("");
    until("it is in the queue", || host.waiters().len() == 1);
    host.tfgpu("uncordon --all").ok();
    waiter.finish().ok();
}

#[test]
fn a_gpu_that_cannot_be_opened_is_missing_and_keeps_its_index() {
    for uuid_cached in [true, false] {
        let mut host = sick_host(Quirk::Fails("open", nvml::UNKNOWN));
        host.change(|scenario| {
            for card in &mut scenario.cards {
                card.uuid_cached = uuid_cached;
            }
        });
        assert_has(
            &host.ask("devices=1").exits(exit::HOST_FAULT),
            "GPU 1 is missing: NVML cannot open it",
        );
        assert_eq!(host.chosen("devices=2"), [2]);
        assert_eq!(host.chosen("devices=3"), [3]);
        assert_eq!(host.gpu_states(), ["ready", "unusable", "ready", "ready"]);
        assert_has(
            &host.tfgpu("status").ok(),
            "  1 A100-SXM4-80GB    is missing",
        );
        assert_has(
            &host.doctor().run().exits(exit::HOST_FAULT),
            "FAIL gpu          GPU 1 is missing",
        );
        assert_has(&host.tfgpu("cordon 2").ok(), host.uuid(2));
    }
}

#[test]
fn a_gpu_that_leaves_the_bus_keeps_its_index_until_it_is_forgotten() {
    let mut host = Host::new(3);
    host.tfgpu("run true").ok();
    host.change(|scenario| scenario.cards[1].removed = true);
    assert_has(
        &host.ask("devices=1").exits(exit::HOST_FAULT),
        "GPU 1 is missing: the driver no longer lists it",
    );
    assert_eq!(host.chosen("fraction=0.1;devices=2"), [2]);
    assert_eq!(host.gpu_states(), ["ready", "unusable", "ready"]);
    assert_has(&host.tfgpu("uncordon 1").ok(), "GPU 1 is forgotten");
    assert_eq!(host.chosen("fraction=0.1;devices=1"), [2]);
}

#[test]
fn a_gpu_that_a_lease_holds_and_the_driver_has_lost_is_reported() {
    let mut host = Host::new(3);
    let _running = host.start("devices=1");
    let lost = host.uuid(1).to_owned();
    host.change(|scenario| scenario.cards[1].removed = true);
    // No list of the GPUs is kept until root has read them.
    fs::remove_file(host.path("data/notes/roster")).unwrap();

    assert_eq!(host.status()["vanished"], serde_json::json!([lost]));
    assert_has(&host.tfgpu("status").ok(), &format!("{lost} is missing"));
    assert_has(
        &host.doctor().run().exits(exit::HOST_FAULT),
        &format!("FAIL gpu          {lost} is missing"),
    );
    assert_has(&host.tfgpu("metrics").ok(), "tfgpu_vanished_gpus 1\n");
    assert_has(
        &host.ask("devices=1").exits(exit::HOST_FAULT),
        &format!("{lost} has vanished"),
    );
    assert_eq!(host.chosen(&format!("devices={}", host.uuid(2))), [2]);
    assert_eq!(host.chosen("count=1"), [0]);
}

#[test]
fn gpus_are_served_where_the_kernels_list_is_masked() {
    let host = Host::new(2);
    fs::remove_dir_all(host.path("driver/proc/driver/nvidia/gpus")).unwrap();
    host.tfgpu("cordon 0").ok();
    assert_eq!(host.chosen("count=1"), [1]);
    assert_eq!(host.gpu_states(), ["cordoned", "ready"]);
}

#[test]
fn only_a_start_runs_nvidia_modprobe() {
    let host = Host::new(2);
    let node = host.path(&format!("driver{}", host.node(0)));
    let aside = host.path("aside");
    fs::rename(&node, &aside).unwrap();
    write_program(
        host.path("driver/usr/bin/nvidia-modprobe"),
        &format!("#!/bin/sh\nmv {aside:?} {node:?}"),
    );
    for words in ["status", "explain", "metrics", "doctor --root ."] {
        host.tfgpu(words).current_dir(host.path("")).run();
        assert!(aside.exists(), "{words}");
    }
    assert_has(&host.ask("devices=0").ok(), host.uuid(0));
}

#[test]
#[ignore = "needs root and Podman"]
fn podman_starts_on_a_healthy_gpu_while_another_hangs_and_waits_only_once() {
    isolated(|| {
        let podman = Podman::new(4, "runc");
        let host = sicken(Host::installed(4), HANGS_IN_INIT);
        let start = || {
            podman
                .shell("--annotation tfgpu.fraction=0.25", "echo $TFGPU_GPUS")
                .ok()
        };
        assert_eq!(start().trim(), host.uuid(0));
        assert!(opened(&host).contains(&1));
        assert_eq!(start().trim(), host.uuid(0));
        assert_eq!(opened(&host), [0, 2, 3]);
        // No mount that hid the GPU has reached the host.
        assert!(!read("/proc/self/mountinfo").contains("nvidia"));
    });
}

fn as_ann(words: &str) -> Outcome {
    as_user(&add_user("ann"), "/usr/bin/tfgpu")
        .words(words)
        .run()
}

#[test]
#[ignore = "needs root and Podman"]
fn users_heed_roots_notes_and_nobody_heeds_another_users() {
    isolated(|| {
        let mut host = sicken(Host::installed(4), HANGS_IN_INIT);
        let rootless = Podman::of_user(4, "runc", Some("ann"));
        host.tfgpu("run --fraction 0.1 true").ok();
        host.nvml_calls();
        command("chmod 666")
            .arg(host.nvml_folder.join("nvml.calls"))
            .ok();

        as_ann("run --fraction 0.1 true").ok();
        rootless
            .shell("--annotation tfgpu.fraction=0.1", "true")
            .ok();
        assert_eq!(opened(&host), [0, 2, 3, 0, 2, 3]);
        assert_has(
            &as_ann("uncordon 1").exits(exit::HOST_FAULT),
            "run this as root",
        );

        host.tfgpu("uncordon 1").ok();
        as_ann("run --fraction 0.1 true").ok();
        host.heal(1);
        assert_has(
            &as_ann("run --devices 1 true").exits(exit::HOST_FAULT),
            "does not answer",
        );
        host.tfgpu("run --devices 1 true").ok();
        Podman::of_user(4, "runc", Some("bob"))
            .shell("--annotation tfgpu.devices=1", "true")
            .ok();
        host.tfgpu("uncordon 1").ok();
        as_ann("run --devices 1 true").ok();
    });
}

fn run_job_as_nobody_in(jail: &std::path::Path) -> Outcome {
    command("chroot --userspec=65534:65534")
        .arg(jail)
        .words("tfgpu run true")
        .run()
}

#[test]
#[ignore = "needs root"]
fn a_user_without_namespaces_is_told_why_a_hung_gpu_stops_them() {
    isolated(|| {
        let mut host = sicken(Host::installed(4), HANGS_IN_INIT);
        host.tfgpu("run --fraction 0.1 true").ok();
        // The kernel gives no user namespace to a process in a chroot.
        let jail = scratch("jail");
        fs::create_dir(&jail).unwrap();
        command("mount --rbind --make-rslave /").arg(&jail).ok();
        assert_has(
            &run_job_as_nobody_in(&jail).exits(exit::HOST_FAULT),
            "GPU 1 could not be hidden",
        );

        host.change(|scenario| scenario.cards[1].quirks = vec![Quirk::Hangs("Memory")]);
        run_job_as_nobody_in(&jail).ok();
    });
}
