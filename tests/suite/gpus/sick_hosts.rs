//! Each fault has its message, and what is healthy keeps serving.

use crate::support::engines::isolated;
use crate::support::*;

/// Checks that GPU 1 serves in place of GPU 0, and that a request for GPU 0 is told why not.
#[track_caller]
fn assert_gpu_0_is_skipped(host: &Host, reason: &str, remedy: &str) {
    assert_eq!(
        host.chosen("fraction=0.25"),
        [1],
        "{:?}",
        host.scenario.cards[0].quirks
    );
    let refusal = host.ask("devices=0").exits(exit::HOST_FAULT);
    assert_has(&refusal, &format!("GPU 0 {reason}"));
    assert_has(&refusal, remedy);
    assert_has(&host.tfgpu("status").ok(), reason);
}

#[track_caller]
fn assert_skipped(quirks: &[Quirk], reason: &str, remedy: &str) {
    let mut host = Host::new(2);
    host.change(|scenario| scenario.cards[0].quirks = quirks.to_vec());
    assert_gpu_0_is_skipped(&host, reason, remedy);
}

#[test]
fn a_gpu_whose_calls_fail_is_skipped() {
    for (call, code, reason, remedy) in [
        (
            "Handle",
            nvml::GPU_IS_LOST,
            "has fallen off the bus",
            "reboot",
        ),
        (
            "Utilization",
            nvml::GPU_IS_LOST,
            "has fallen off the bus",
            "reboot",
        ),
        (
            "Memory",
            nvml::RESET_REQUIRED,
            "needs a reset",
            "--gpu-reset",
        ),
        (
            "Memory",
            nvml::NOT_SUPPORTED,
            "reports no memory figure",
            "Jetson",
        ),
        (
            "Minor",
            nvml::NOT_SUPPORTED,
            "has no device node, as under WSL2",
            "Linux host",
        ),
        (
            "Handle",
            nvml::NO_PERMISSION,
            "may not be opened by this user",
            "/dev/nvidia*",
        ),
        (
            "Name",
            nvml::UNKNOWN,
            "did not report its name",
            "nvidia-smi",
        ),
    ] {
        assert_skipped(&[Quirk::Fails(call, code)], reason, remedy);
    }
}

#[test]
fn a_gpu_that_does_not_answer_is_skipped() {
    let mut host = Host::new(2);
    host.configure("nvml_timeout = '2s'");
    host.quirk(0, Quirk::Hangs("Handle"));
    assert_gpu_0_is_skipped(&host, "does not answer", "Xid");
}

#[test]
fn a_gpu_that_the_driver_wants_to_recover_is_skipped() {
    for (action, reason, remedy) in [
        (Recovery::GpuReset, "needs a reset", "--gpu-reset"),
        (Recovery::DrainAndReset, "needs a reset", "--gpu-reset"),
        (Recovery::NodeReboot, "needs a reboot", "reboot the host"),
        (
            Recovery::BusReset,
            "needs a reset of its PCIe bus",
            "--gpu-reset",
        ),
        (Recovery::SystemReboot, "needs a reboot", "reboot the host"),
        (Recovery::Unknown, "needs a reset", "--gpu-reset"),
    ] {
        assert_skipped(&[Quirk::Needs(action)], reason, remedy);
    }
}

#[test]
fn a_gpu_with_faulty_memory_is_skipped() {
    for (quirk, reason, remedy) in [
        (
            Quirk::RemapFailed,
            "has failed to remap a faulty memory row",
            "replaced",
        ),
        (
            Quirk::RetirePending,
            "needs a reset to retire",
            "--gpu-reset",
        ),
    ] {
        assert_skipped(&[quirk], reason, remedy);
    }
}

#[test]
fn a_contained_memory_error_is_reported_and_closes_the_gpu_only_if_the_driver_cannot_vouch_for_it()
{
    let older_driver = Quirk::Fails("FieldValues", nvml::NOT_SUPPORTED);
    for (quirk, reason) in [
        (Quirk::RemapPending, "needs a reset to remap"),
        (Quirk::EccErrors(1), "has had uncorrectable ECC errors (1)"),
    ] {
        let mut host = Host::new(1);
        host.quirk(0, quirk.clone());
        assert_eq!(host.chosen("fraction=0.25"), [0]);
        assert_has(
            &host.tfgpu("status").ok(),
            &format!("in service, but {reason}"),
        );
        assert_has(
            &host.doctor().arg("--json").run().stdout,
            "the driver says that it can go on",
        );

        assert_skipped(
            &[quirk.clone(), older_driver.clone()],
            reason,
            "--gpu-reset",
        );
        assert_skipped(
            &[quirk, Quirk::Needs(Recovery::GpuReset)],
            "needs a reset",
            "--gpu-reset",
        );
    }
}

#[test]
fn a_gpu_that_joins_its_fabric_afresh_or_is_in_mig_mode_is_healthy() {
    let mut host = Host::new(2);
    for index in 0..2 {
        host.quirk(index, Quirk::FabricState(Fabric::Completed));
    }
    host.quirk(0, Quirk::NoPersistenceMode);
    host.quirk(0, Quirk::ProbesInMs(300));
    host.partition(1, &[mig::MigDevice::new(0, "1g.10gb", 9728)]);
    assert_eq!(column(&host.status()["gpus"], "state"), ["ready", "ready"]);
}

#[test]
fn a_gpu_that_has_not_joined_its_fabric_is_skipped() {
    let waiting = "is waiting for the NVLink fabric";
    let older_driver = Quirk::Fails("FabricInfoV", nvml::FUNCTION_NOT_FOUND);
    for (quirks, reason) in [
        (vec![Quirk::FabricState(Fabric::NotStarted)], waiting),
        (vec![Quirk::FabricState(Fabric::InProgress)], waiting),
        (
            vec![
                Quirk::FabricState(Fabric::InProgress),
                Quirk::NoPersistenceMode,
            ],
            waiting,
        ),
        (
            vec![Quirk::FabricState(Fabric::InProgress), older_driver],
            waiting,
        ),
        (
            vec![
                Quirk::FabricState(Fabric::Completed),
                Quirk::FabricStatus(nvml::UNKNOWN),
            ],
            "failed to join the NVLink fabric",
        ),
    ] {
        assert_skipped(&quirks, reason, "nvidia-fabricmanager");
    }
}

#[test]
fn a_gpu_in_a_mode_that_cannot_be_shared_is_skipped() {
    assert_skipped(&[Quirk::MigMode], "is in MIG mode", "-mig 0");
    assert_skipped(
        &[Quirk::ProhibitedMode],
        "is in prohibited mode",
        "-c DEFAULT",
    );
}

#[test]
fn a_gpu_with_no_node_is_skipped_with_its_remedy() {
    let mut host = Host::new(2);
    host.change(|scenario| scenario.cards[0].minor = 99);
    assert_eq!(host.chosen("fraction=0.25"), [1]);
    let reason = "is missing: there is no /dev/nvidia99";
    assert_has(
        &host.ask("devices=0").exits(exit::HOST_FAULT),
        &format!("GPU 0 {reason}: as root, run nvidia-modprobe -c=99"),
    );
    assert_has(&host.tfgpu("status").ok(), reason);
}

#[test]
fn states_that_leave_a_gpu_usable_are_healthy() {
    for quirks in [
        vec![Quirk::Needs(Recovery::DrainP2p)],
        vec![Quirk::Needs(Recovery::RecoverImexDomain)],
        vec![Quirk::FabricState(Fabric::Completed)],
        vec![
            Quirk::FabricState(Fabric::Completed),
            Quirk::FabricStatus(nvml::NOT_SUPPORTED),
        ],
        vec![
            Quirk::FabricState(Fabric::Unsupported),
            Quirk::FabricStatus(nvml::UNKNOWN),
        ],
    ] {
        let mut host = Host::new(1);
        host.change(|scenario| scenario.cards[0].quirks = quirks.clone());
        assert_eq!(host.chosen("fraction=0.25"), [0], "{quirks:?}");
    }
}

#[test]
fn calls_that_a_card_need_not_support_cost_nothing() {
    let mut host = Host::new(1);

    for call in [
        "Utilization",
        "MigMode",
        "ComputeMode",
        "PciInfo",
        "RunningProcesses",
        "FieldValues",
        "RemappedRows",
        "RetiredPages",
        "EccErrors",
        "FabricInfo",
    ] {
        host.quirk(0, Quirk::Fails(call, nvml::NOT_SUPPORTED));
    }
    host.withhold("nvmlShutdown");
    assert_eq!(host.chosen("fraction=0.25"), [0]);
}

#[test]
fn an_exclusive_card_takes_one_lease() {
    let mut host = Host::new(1);
    host.quirk(0, Quirk::ExclusiveMode);
    host.grant("fraction=0.25");
    assert_has(
        &host.ask("fraction=0.25").exits(exit::NO_ROOM),
        "exclusive mode",
    );
    assert_has(&host.tfgpu("status").ok(), "-c DEFAULT");
}

#[test]
fn an_exclusive_gpu_is_taken_by_any_process_that_computes() {
    let mut host = Host::new(1);
    host.quirk(0, Quirk::ExclusiveMode);
    host.set_processes(0, &[(OUTSIDER, 36)]);
    for request in ["fraction=0.25", "count=1", "min-free=1GiB"] {
        let refusal = host.ask(request).exits(exit::NO_ROOM);
        assert_has(&refusal, "taken  exclusive mode: ");
        assert_has(&refusal, "uses 36MiB outside tfgpu");
    }
    assert_has(&host.tfgpu("status").ok(), "Available now: nothing");
}

#[test]
fn an_exclusive_gpu_is_not_taken_by_a_process_that_only_draws() {
    let mut host = Host::new(1);
    host.quirk(0, Quirk::ExclusiveMode);

    host.quirk(
        0,
        Quirk::GraphicsProcess {
            pid: OUTSIDER,
            mib: 36,
        },
    );
    host.grant("count=1");
}

#[test]
fn unlike_cards_each_give_their_own_share() {
    let mut host = Host::new(2);
    host.change(|scenario| scenario.cards[0].capacity = 16_000);
    assert_eq!(
        env_of(&host.grant("fraction=0.25;count=2"), "TFGPU_MEMORY_MIB"),
        Some("4000")
    );
    assert_eq!(
        host.leases()[0]["gpus"][1]["share_bytes"],
        QUARTER_MIB * MIB
    );
    assert_has(
        &host.ask("memory=20GiB;count=2").exits(exit::NO_ROOM),
        "too small",
    );
    assert_eq!(host.chosen("memory=20GiB"), [1]);
}

#[test]
fn a_broken_driver_is_named_and_its_leases_are_still_listed() {
    let mut host = Host::new(1);
    let _running = host.job("--fraction 0.5 --name survivor");
    host.configure("nvml_timeout = '1s'");
    for (quirk, expected) in [
        (
            Quirk::Fails("Init", nvml::VERSION_MISMATCH),
            "the NVIDIA driver was upgraded, and the old kernel module is still loaded: reboot",
        ),
        (
            Quirk::Fails("Init", nvml::DRIVER_NOT_LOADED),
            "the NVIDIA driver is not loaded: run modprobe nvidia",
        ),
        (Quirk::Crashes("Init"), "NVML crashed or did not answer"),
        (
            Quirk::Hangs("Init"),
            "NVML crashed or did not answer within 1s",
        ),
    ] {
        host.change(|scenario| scenario.quirks = vec![quirk]);
        assert_has(&host.ask("fraction=0.25").exits(exit::HOST_FAULT), expected);
        assert_has(
            &host.tfgpu("status").run().exits(exit::HOST_FAULT),
            "survivor",
        );
    }
}

#[test]
fn missing_uvm_nodes_are_made_or_named() {
    let host = Host::new(1);
    let node = host.path("driver/dev/nvidia-uvm");
    let aside = host.path("aside");
    std::fs::rename(&node, &aside).unwrap();
    assert_has(
        &host.ask("count=1").exits(exit::HOST_FAULT),
        "nvidia-uvm is missing: as root, run nvidia-modprobe -u -c=0",
    );
    let script = format!("#!/bin/sh\n[ \"$*\" = '-u -c=0' ] && mv {aside:?} {node:?}");
    write_program(host.path("driver/usr/bin/nvidia-modprobe"), &script);
    host.grant("count=1");
}

#[test]
fn several_gpus_are_nvlink_peers_else_pcie_neighbours() {
    let mut host = Host::new(16);
    for (index, quirk) in [
        (9, Quirk::OnNvLink),
        (14, Quirk::OnNvLink),
        (3, Quirk::OnSharedBridge),
        (7, Quirk::OnSharedBridge),
    ] {
        host.quirk(index, quirk);
    }
    assert_eq!(host.chosen("count=2"), [9, 14]);
    assert_eq!(host.chosen("count=2"), [3, 7]);
    assert_eq!(host.chosen("count=2"), [0, 1]);
}

#[test]
#[ignore = "needs root"]
fn a_full_or_read_only_ledger_says_so_and_loses_nothing() {
    isolated(|| {
        let host = Host::new(1);
        let mount = |options: &str| {
            command(&format!("mount {options}"))
                .arg(host.path("state"))
                .ok()
        };
        std::fs::create_dir(host.path("state")).unwrap();
        mount("-t tmpfs -o size=256k none");
        let _running = host.job("--fraction 0.25");
        // The filler gives up one page at a time, so that each write of an allocation meets a full disk.
        let mut filler = vec![0; 256 << 10];
        std::fs::write(host.path("state/filler"), &filler).unwrap_err();
        filler.truncate(read(host.path("state/filler")).len());
        while let outcome = host.ask("fraction=0.25")
            && !outcome.status.success()
        {
            assert_has(&outcome.exits(exit::HOST_FAULT), "free some space there");
            assert_eq!(
                host.ledger_files(),
                FILES_PER_JOB + 1,
                "only the filler is extra"
            );
            filler.truncate(filler.len() - 4096);
            write(host.path("state/filler"), &filler);
        }
        // The job has its lock open for writing, so the file system itself cannot be remounted.
        mount(&format!("--bind -o ro {}", host.path("state").display()));
        assert_has(
            &host.ask("fraction=0.25").exits(exit::HOST_FAULT),
            "remount it writable",
        );
        assert_eq!(host.leases().len(), 2);
    });
}
