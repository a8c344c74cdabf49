//! Each fault has its message, and what is healthy keeps serving.

use crate::support::engines::isolated;
use crate::support::*;

#[test]
fn a_sick_card_is_skipped_with_its_reason_and_remedy() {
    for (quirk, reason, remedy) in [
        ("fail Handle 15", "has fallen off the bus", "reboot"),
        ("fail Utilization 15", "has fallen off the bus", "reboot"),
        ("delay Handle 600000", "does not answer", "Xid"),
        ("fail Memory 16", "needs a reset", "--gpu-reset"),
        ("recovery 1", "needs a reset", "--gpu-reset"),
        ("recovery 4", "needs a reset", "--gpu-reset"),
        ("recovery 2", "needs a reboot", "reboot the host"),
        ("recovery 6", "needs a reset of its PCIe bus", "--gpu-reset"),
        ("recovery 7", "needs a reboot", "reboot the host"),
        ("recovery 8", "needs a reset", "--gpu-reset"),
        (
            "remap_failed 1",
            "has failed to remap a faulty memory row",
            "replaced",
        ),
        ("remap_pending 1", "needs a reset to remap", "--gpu-reset"),
        ("retire_pending 1", "needs a reset to retire", "--gpu-reset"),
        (
            "ecc_errors 3",
            "has had uncorrectable ECC errors (3)",
            "--gpu-reset",
        ),
        (
            "fabric_state 1",
            "is waiting for the NVLink fabric",
            "nvidia-fabricmanager",
        ),
        (
            "fabric_state 2",
            "is waiting for the NVLink fabric",
            "nvidia-fabricmanager",
        ),
        (
            "fabric_state 2\nfail FabricInfoV 13",
            "is waiting for the NVLink fabric",
            "nvidia-fabricmanager",
        ),
        (
            "fabric_state 3\nfabric_status 999",
            "failed to join the NVLink fabric",
            "nvidia-fabricmanager",
        ),
        ("mig 1", "is in MIG mode", "-mig 0"),
        ("mode 2", "is in prohibited mode", "-c DEFAULT"),
        ("fail Memory 3", "reports no memory figure", "Jetson"),
        (
            "fail Minor 3",
            "has no device node, as under WSL2",
            "Linux host",
        ),
        (
            "fail Handle 4",
            "may not be opened by this user",
            "/dev/nvidia*",
        ),
        ("fail Name 999", "did not report its name", "nvidia-smi"),
    ] {
        let mut host = Host::new(2);
        host.configure(if quirk.starts_with("delay") {
            "nvml_timeout = '2s'"
        } else {
            ""
        });
        host.quirk(0, quirk);
        assert_eq!(host.chosen("fraction=0.25"), [1], "{quirk}");
        let refusal = host.ask("devices=0").exits(1);
        assert_has(&refusal, &format!("GPU 0 {reason}"));
        assert_has(&refusal, remedy);
        assert_has(&host.tfgpu("status").ok(), reason);
    }
}

#[test]
fn a_gpu_with_no_node_is_skipped_with_its_remedy() {
    let mut host = Host::new(2);
    host.change(|scenario| scenario.cards[0].minor = 99);
    assert_eq!(host.chosen("fraction=0.25"), [1]);
    let reason = "is missing: there is no /dev/nvidia99";
    assert_has(
        &host.ask("devices=0").exits(1),
        &format!("GPU 0 {reason}: as root, run nvidia-modprobe -c=99"),
    );
    assert_has(&host.tfgpu("status").ok(), reason);
}

#[test]
fn states_that_leave_a_gpu_usable_are_healthy() {
    for quirk in [
        "recovery 3",
        "recovery 5",
        "fabric_state 3",
        "fabric_state 3\nfabric_status 3",
        "fabric_status 999",
    ] {
        let mut host = Host::new(1);
        host.quirk(0, quirk);
        assert_eq!(host.chosen("fraction=0.25"), [0], "{quirk}");
    }
}

#[test]
fn calls_that_a_card_need_not_support_cost_nothing() {
    let mut host = Host::new(1);
    let health = [
        "FieldValues",
        "RemappedRows",
        "RetiredPages",
        "EccErrors",
        "FabricInfo",
    ];
    for call in [
        "Utilization",
        "MigMode",
        "ComputeMode",
        "PciInfo",
        "RunningProcesses",
    ]
    .iter()
    .chain(&health)
    {
        host.quirk(0, &format!("fail {call} 3"));
    }
    host.withhold("nvmlShutdown");
    assert_eq!(host.chosen("fraction=0.25"), [0]);
}

#[test]
fn an_exclusive_card_takes_one_lease() {
    let mut host = Host::new(1);
    host.quirk(0, "mode 3");
    host.grant("fraction=0.25");
    assert_has(&host.ask("fraction=0.25").exits(3), "exclusive mode");
    assert_has(&host.tfgpu("status").ok(), "-c DEFAULT");
}

#[test]
fn an_exclusive_gpu_is_taken_by_any_process_that_computes() {
    let mut host = Host::new(1);
    host.quirk(0, "mode 3");
    host.change(|scenario| scenario.cards[0].processes = vec![(1, 36)]);
    for request in ["fraction=0.25", "count=1", "min-free=1GiB"] {
        let refusal = host.ask(request).exits(3);
        assert_has(&refusal, "taken  exclusive mode: ");
        assert_has(&refusal, "uses 36MiB outside tfgpu");
    }
    assert_has(&host.tfgpu("status").ok(), "Available now: nothing");

    host.change(|scenario| scenario.cards[0].processes.clear());
    host.quirk(0, &format!("graphics 1 {}", 36 * MIB));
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
    assert_eq!(host.leases()[0]["gpus"][1]["share_bytes"], 20_270 * MIB);
    assert_has(&host.ask("memory=20GiB;count=2").exits(3), "too small");
    assert_eq!(host.chosen("memory=20GiB"), [1]);
}

#[test]
fn a_broken_driver_is_named_and_its_leases_are_still_listed() {
    let mut host = Host::new(1);
    let _running = host.job("--fraction 0.5 --name survivor");
    host.configure("nvml_timeout = '1s'");
    for (quirk, expected) in [
        (
            "fail Init 18",
            "the NVIDIA driver was upgraded, and the old kernel module is still loaded: reboot",
        ),
        (
            "fail Init 9",
            "the NVIDIA driver is not loaded: run modprobe nvidia",
        ),
        ("fail Init -1", "NVML crashed or did not answer"),
        (
            "delay Init 600000",
            "NVML crashed or did not answer within 1s",
        ),
    ] {
        host.change(|scenario| scenario.quirks = vec![quirk.into()]);
        assert_has(&host.ask("fraction=0.25").exits(1), expected);
        assert_has(&host.tfgpu("status").run().exits(1), "survivor");
    }
}

#[test]
fn missing_uvm_nodes_are_made_or_named() {
    let host = Host::new(1);
    let (node, aside) = (host.path("driver/dev/nvidia-uvm"), host.path("aside"));
    std::fs::rename(&node, &aside).unwrap();
    assert_has(
        &host.ask("count=1").exits(1),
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
        (9, "island 1"),
        (14, "island 1"),
        (3, "bridge 1"),
        (7, "bridge 1"),
    ] {
        host.quirk(index, quirk);
    }
    assert_eq!(
        [(); 3].map(|()| host.chosen("count=2")),
        [[9, 14], [3, 7], [0, 1]]
    );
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
        mount("-t tmpfs -o size=128k none");
        let _running = host.job("--fraction 0.25");
        // Each free page in turn, so that every write of an allocation meets a full disk.
        let mut filler = vec![0; 128 << 10];
        std::fs::write(host.path("state/filler"), &filler).unwrap_err();
        filler.truncate(read(host.path("state/filler")).len());
        while let outcome = host.ask("fraction=0.25")
            && !outcome.status.success()
        {
            assert_has(&outcome.exits(1), "free some space there");
            assert_eq!(host.ledger_files(), 3);
            filler.truncate(filler.len() - 4096);
            write(host.path("state/filler"), &filler);
        }
        mount("-o remount,ro");
        assert_has(&host.ask("fraction=0.25").exits(1), "remount it writable");
        assert_eq!(host.leases().len(), 2);
    });
}
