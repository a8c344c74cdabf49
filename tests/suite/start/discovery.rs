//! Finding the driver's files.

use crate::support::driver::{LIBRARIES, TRIPLET, VERSION, library};
use crate::support::*;
use serde_json::json;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;

const NOBODY: u32 = 65534;

#[track_caller]
fn assert_same_bytes(given: &Path, own: &Path) {
    assert!(
        fs::read(given).unwrap() == fs::read(own).unwrap(),
        "{given:?}"
    );
}

#[test]
fn each_distributions_layout_gives_every_library_by_soname() {
    for layout in [
        Layout::Debian("current"),
        Layout::Debian("tesla-535"),
        Layout::Ubuntu,
        Layout::Rhel,
        Layout::Prefix,
    ] {
        let host = Host::with_layout(1, layout);
        fs::copy(
            library("libcuda.so.1", "old"),
            host.nvml_folder.join("libcuda.so.470.1"),
        )
        .unwrap();
        fs::copy(
            library("libnvidia-nvvm70.so.4", "host"),
            host.nvml_folder.join("libnvidia-nvvm70.so.4"),
        )
        .unwrap();
        write(
            host.nvml_folder.join(format!("libbroken.so.{VERSION}")),
            "not ELF",
        );
        let edited = host.grant("count=1");
        let lib = source_of(&edited, "/run/tfgpu/lib").unwrap();
        for (name, number) in LIBRARIES {
            let soname = format!("{name}.so.{number}");
            assert_same_bytes(&lib.join(&soname), &library(&soname, "host"));
        }
        let files = fs::read_dir(lib).unwrap().map(Result::unwrap);
        let libraries = files.filter(|file| file.file_type().unwrap().is_file());
        assert_eq!(libraries.count(), LIBRARIES.len() + 2, "{layout:?}");
        assert_has(
            &read(source_of(&edited, "/usr/bin/nvidia-smi").unwrap()),
            "stand-in nvidia-smi",
        );
    }
}

#[test]
fn a_tesla_flavour_is_found_without_debians_alternatives() {
    let host = Host::with_layout(1, Layout::Debian("tesla-535"));
    fs::remove_dir_all(host.path("driver/etc/alternatives")).unwrap();
    let edited = host.grant("count=1");
    assert!(
        source_of(&edited, "/usr/lib64/libcuda.so.1")
            .unwrap()
            .starts_with(&host.nvml_folder)
    );
    assert!(
        source_of(&edited, "/usr/bin/nvidia-smi")
            .unwrap()
            .ends_with("tesla-535/nvidia-smi")
    );
}

#[test]
#[ignore = "needs root"]
fn a_driver_root_with_no_dev_uses_the_hosts() {
    engines::isolated(|| {
        let host = Host::with_layout(2, Layout::Prefix);
        fs::rename(host.path("driver/dev"), host.path("dev")).unwrap();
        command("cp -a /dev/null").arg(host.path("dev")).ok();
        command("mount --bind")
            .arg(host.path("dev"))
            .arg("/dev")
            .ok();
        let edited = host.grant("devices=1");
        assert!(column(&edited["linux"]["devices"], "path").contains(&host.node(1).as_str()));
    });
}

#[test]
fn nothing_is_bound_under_the_users_own_mounts() {
    let host = Host::new(1);
    let mut original = spec("podman-5", "count=1");
    original["mounts"] = json!([{"destination": "/usr/lib64/", "source": "/mine", "type": "bind"}]);
    let edited = json(&host.precreate(&original).ok());
    assert_eq!(source_of(&edited, "/usr/lib64/libcuda.so.1"), None);
    assert!(source_of(&edited, &format!("/usr/lib/{TRIPLET}/libcuda.so.1")).is_some());
}

#[test]
fn a_driver_without_libcuda_is_refused() {
    let host = Host::new(1);
    fs::remove_file(host.nvml_folder.join(format!("libcuda.so.{VERSION}"))).unwrap();
    assert_has(
        &host.ask("count=1").exits(exit::HOST_FAULT),
        "install the driver's CUDA library",
    );
}

#[test]
fn optional_nvml_symbols_may_be_missing() {
    let host = Host::new(2);
    for call in [
        "MigMode",
        "PciInfo",
        "UtilizationRates",
        "ComputeRunningProcesses",
        "ComputeMode",
        "FieldValues",
        "P2PStatus",
    ] {
        host.withhold(&format!("nvmlDeviceGet{call}"));
    }
    host.withhold("nvmlShutdown");
    assert_eq!(host.chosen("count=2;fraction=0.5"), [0, 1]);
}

#[test]
fn a_driver_before_510_is_refused() {
    let host = Host::new(2);
    host.withhold("nvmlDeviceGetMemoryInfo_v2");
    assert_has(
        &host.ask("fraction=0.5").exits(exit::HOST_FAULT),
        "install driver 510 or later",
    );
}

#[test]
#[ignore = "needs Debian's NVIDIA packages, unpacked, and no GPU"]
fn debians_real_nvml_says_that_the_driver_is_not_loaded() {
    let host = Host::new(1);

    write(
        host.config_path(),
        format!(
            "driver_root = {:?}\nstate_dir = {:?}",
            tool("nvidia"),
            host.path("state")
        ),
    );
    command("cp").arg(TFGPU).arg(host.path("tfgpu")).ok();
    let mut status = host.program(host.path("tfgpu"), "status");
    // As root, NVIDIA's NVML would leave /dev/nvidiactl on this machine.
    if nix::unistd::geteuid().is_root() {
        status.uid(NOBODY).gid(NOBODY);
    }
    let control_node = std::path::Path::new("/dev/nvidiactl");
    let was_there = control_node.exists();
    assert_has(
        &status.run().exits(exit::HOST_FAULT),
        "the NVIDIA driver is not loaded",
    );
    assert_eq!(control_node.exists(), was_there);
}

#[test]
fn a_library_whose_section_headers_were_stripped_is_found() {
    // Where an ELF64 header has the offset of its section headers, and their count and names' index.
    const SECTION_FIELDS: [std::ops::Range<usize>; 2] = [0x28..0x30, 0x3c..0x40];
    let host = Host::new(1);
    let libcuda = host.nvml_folder.join("libcuda.so.1");
    let mut bytes = std::fs::read(&libcuda).unwrap();
    for field in SECTION_FIELDS {
        bytes[field].fill(0);
    }
    write(libcuda, bytes);
    assert!(paths_in(&host.grant("count=1")).contains(&"/usr/lib64/libcuda.so.1"));
}
