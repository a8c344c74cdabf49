//! MIG devices, each of which is leased like a GPU.

use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::mig::{CAPABILITY_MAJOR, MigDevice};
use crate::support::*;

const SMALL_MIB: u64 = 9728;

/// GPU 0 has the devices 0:0, 0:1 and 0:3. Any other GPU is whole.
fn partitioned(mut host: Host) -> Host {
    let devices = [
        MigDevice::new(0, "3g.40gb", 40_192),
        MigDevice::new(1, "1g.10gb", SMALL_MIB),
        MigDevice::new(3, "1g.10gb", SMALL_MIB),
    ];
    host.partition(0, &devices);
    host
}

#[track_caller]
fn granted(host: &Host, request: &str) -> String {
    env_of(&host.grant(request), "TFGPU_GPUS")
        .unwrap()
        .to_owned()
}

#[test]
fn a_device_is_named_by_its_place_its_uuid_or_its_profile() {
    let host = partitioned(Host::new(2));
    assert_eq!(granted(&host, "devices=0:3"), host.mig_uuid(0, 2));
    assert_eq!(granted(&host, "model=1g.10gb"), host.mig_uuid(0, 1));
    assert_has(
        &host.ask("model=1g.10gb").exits(exit::NO_ROOM),
        "GPU 0:1  taken",
    );
    let uuid = host.mig_uuid(0, 0);
    assert_eq!(granted(&host, &format!("devices={uuid}")), uuid);
    assert_has(&host.ask("devices=0:2").exits(exit::INVALID), "names 0:2");
}

/// Starts a container on device 0:1, and rewrites its record in a newer format that mentions `uuid`.
fn start_with_newer_record(host: &Host, uuid: &str) -> Background {
    let (spec, container) = host.start("devices=0:1");
    host.edit_record(&spec, |record| {
        record["version"] = 2.into();
        record["gpus"] = serde_json::json!({uuid: {"slices": [1]}});
    });
    container
}

#[test]
fn a_newer_formats_record_holds_the_device_that_it_mentions() {
    let host = partitioned(Host::new(1));
    let _container = start_with_newer_record(&host, &host.mig_uuid(0, 1));
    assert_has(&host.ask("devices=0:1").exits(exit::NO_ROOM), "(format 2)");
    assert_eq!(granted(&host, "model=1g.10gb"), host.mig_uuid(0, 2));
}

#[test]
fn a_newer_formats_record_holds_every_device_of_a_gpu_that_it_mentions() {
    let host = partitioned(Host::new(2));
    let _container = start_with_newer_record(&host, host.uuid(0));
    assert_has(&host.ask("devices=0").exits(exit::NO_ROOM), "(format 2)");
    assert_eq!(granted(&host, "count=1"), host.uuid(1));
}

#[test]
fn a_share_is_of_the_devices_memory_and_advisory() {
    let host = partitioned(Host::with_cuda(2));
    host.configure("enforce = 'library'");
    for _ in 0..2 {
        let edited = host.grant("devices=0:1;fraction=0.5");
        assert_eq!(env_of(&edited, "TFGPU_MEMORY_MIB"), Some("4864"));
    }
    host.ask("devices=0:1;fraction=0.5").exits(exit::NO_ROOM);
    assert_eq!(host.leases()[0]["limit"], "advisory");
}

/// The devices 0:0 and 0:1 are of one GPU instance.
fn with_siblings() -> Host {
    let mut host = Host::new(1);
    let first = MigDevice::new(0, "1c.2g.20gb", 20_000);
    let second = MigDevice {
        slot: 1,
        compute_instance: 1,
        ..first.clone()
    };
    host.partition(0, &[first, second]);
    host
}

#[test]
fn a_waiter_is_not_passed_through_another_device_with_the_same_memory() {
    let host = with_siblings();
    host.detach("--devices 0:0 --fraction 0.25");
    host.detach("--devices 0:0 --wait 1m");
    host.ask("devices=0:1;fraction=0.25").exits(exit::NO_ROOM);
}

#[test]
fn a_job_can_wait_for_a_device_of_a_cordoned_gpu() {
    let uuid = partitioned(Host::new(2)).mig_uuid(0, 1);
    for flags in [
        "--devices 0:1",
        "--model 1g.10gb",
        &format!("--devices {uuid}"),
    ] {
        let host = partitioned(Host::new(2));
        host.tfgpu("cordon 0").ok();
        let id = host
            .tfgpu(&format!("run --detach --wait 1m {flags} true"))
            .ok();
        assert_eq!(host.waiters().len(), 1, "{flags}");
        host.tfgpu("uncordon 0").ok();
        host.tfgpu("wait").arg(id.trim()).ok();
    }
}

#[test]
fn a_number_in_cuda_visible_devices_is_a_whole_gpu() {
    let host = partitioned(Host::new(2));
    for (visible, flags, expected) in [
        ("1", "", host.uuid(1).to_owned()),
        ("0", "--devices 0:3", host.mig_uuid(0, 2)),
        (host.uuid(0), "--devices 0:3", host.mig_uuid(0, 2)),
    ] {
        let mut job = host.tfgpu(&format!("run {flags} printenv TFGPU_GPUS"));
        assert_eq!(
            job.env("CUDA_VISIBLE_DEVICES", visible).ok().trim(),
            expected
        );
    }
}

#[test]
fn a_gpus_model_does_not_name_its_devices() {
    let host = partitioned(Host::new(2));
    assert_eq!(granted(&host, "model=A100;policy=pack"), host.uuid(1));
    host.ask("model=A100").exits(exit::NO_ROOM);
}

#[test]
fn history_and_usage_name_the_device() {
    let host = partitioned(Host::new(2));
    host.tfgpu("monitor --once").ok();
    host.tfgpu("run --devices 0:3 sleep 0.1").ok();
    host.tfgpu("monitor --once").ok();
    assert_eq!(host.history()[0]["gpus"][0]["mig_index"], 3);
    let name = format!("0:3 {}", host.mig_uuid(0, 2));
    assert_eq!(host.usage("--by gpu")[0]["name"], name);
}

#[test]
fn devices_of_one_gpu_instance_share_its_memory() {
    let host = with_siblings();
    host.grant("devices=0:0;fraction=0.75");
    host.ask("devices=0:1;fraction=0.5").exits(exit::NO_ROOM);
    host.grant("devices=0:1;fraction=0.25");
}

#[test]
fn a_device_is_never_one_of_several_gpus() {
    let host = partitioned(Host::new(2));
    assert_has(
        &host.ask("count=2").exits(exit::NO_ROOM),
        "MIG devices are granted only one at a time",
    );
    assert_eq!(partitioned(Host::new(3)).chosen("count=2"), [1, 2]);
}

#[test]
fn status_and_the_metrics_list_each_device_with_its_use() {
    let mut host = partitioned(Host::new(2));
    let job = host.job("--devices 0:1 --memory 4GiB");
    host.change(|scenario| scenario.cards[0].mig_devices[1].processes = vec![(job.pid(), 3072)]);
    let status = host.status();
    let places = items(&status["gpus"])
        .iter()
        .map(|gpu| format!("{}:{}", gpu["index"], gpu["mig_index"]));
    assert_eq!(Vec::from_iter(places), ["0:0", "0:1", "0:3", "1:null"]);
    assert_eq!(status["leases"][0]["gpus"][0]["used_bytes"], 3072 * MIB);
    assert_has(&host.tfgpu("status").ok(), "0:1 MIG 1g.10gb ");
    assert_has(
        &host.tfgpu("metrics").ok(),
        "tfgpu_gpu_room_bytes{gpu=\"0:3\"",
    );
}

#[test]
fn a_cordon_is_on_one_device_or_on_all_of_a_gpus() {
    let host = partitioned(Host::new(2));
    host.tfgpu("cordon 0:1").ok();
    assert_eq!(host.gpu_states(), ["ready", "cordoned", "ready", "ready"]);
    assert_has(
        &host.ask("devices=0:1").exits(exit::NO_ROOM),
        "GPU 0:1 is cordoned",
    );
    host.tfgpu("uncordon 0:1").ok();

    host.tfgpu("cordon 0").ok();
    assert_eq!(
        host.gpu_states(),
        ["cordoned", "cordoned", "cordoned", "ready"]
    );
    host.ask("devices=0:1").exits(exit::NO_ROOM);
    host.tfgpu("uncordon 0").ok();
    host.grant("devices=0:1");
}

#[test]
fn a_job_gets_the_devices_uuid() {
    let host = partitioned(Host::new(2));
    let said = host
        .tfgpu("run --devices 0:3 printenv CUDA_VISIBLE_DEVICES")
        .ok();
    assert_eq!(said.trim(), host.mig_uuid(0, 2));
}

#[test]
fn a_device_that_is_made_anew_in_the_same_place_does_not_disturb_other_requests() {
    let mut host = partitioned(Host::new(2));
    let _running = host.start("devices=0:3");
    host.partition(0, &[MigDevice::new(0, "7g.80gb", 80_000)]);
    assert_eq!(granted(&host, "devices=0:0"), host.mig_uuid(0, 0));
    assert_eq!(host.chosen("devices=1"), [1]);
}

#[test]
fn a_missing_capability_node_is_named_with_the_command_that_makes_it() {
    let host = partitioned(Host::new(2));
    std::fs::remove_dir_all(host.path("driver/dev/nvidia-caps")).unwrap();
    assert_has(
        &host.ask("devices=0:1").exits(exit::HOST_FAULT),
        "nvidia-modprobe -f /proc/driver/nvidia/capabilities/gpu1/mig/gi8/access",
    );
    assert_eq!(host.ledger_files(), 0);
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_can_open_only_its_own_capability_nodes() {
    isolated(|| {
        let host = partitioned(Host::installed(2));
        let docker = Docker::new("");
        let card = &host.scenario.cards[0];
        let [foreign, _] = card.mig_devices[0].capabilities(card);
        let path = format!("/dev/nvidia-caps/nvidia-cap{foreign}");
        let source = host.path(&format!("driver{path}"));
        let flags = format!(
            "--runtime tfgpu --annotation tfgpu.devices=0:1 --device {}:{path}",
            source.display()
        );
        let script = format!(
            "echo $CUDA_VISIBLE_DEVICES; mknod /dev/foreign c {CAPABILITY_MAJOR} {foreign}; \
             cat /dev/nvidia-caps/* /dev/foreign 2>&1; {}",
            device_probe(&host)
        );
        let said = docker.shell(&flags, &script).ok();
        let own = card.mig_devices[1].capabilities(card).map(|minor| {
            format!(
                "cat: can't open '/dev/nvidia-caps/nvidia-cap{minor}': No such device or address\n"
            )
        });
        let expected = format!(
            "0\n{}cat: can't open '/dev/foreign': Operation not permitted\n",
            own.concat()
        );
        assert!(said.starts_with(&expected), "{said}");
        assert_reaches_only(&host, &said, 0);
    });
}
