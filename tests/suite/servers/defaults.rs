//! The package and `tfgpu install` are the whole set-up, and it lasts through upgrades.

use crate::support::driver::TRIPLET;
use crate::support::engines::*;
use crate::support::lab::{ADMIN, GUIDES_IMAGE, Lab, RESEARCHER};
use crate::support::*;
use std::fs;

const INSTALL_PACKAGE: &str = "sudo apt install -y --reinstall ./target/packages/tfgpu_*.deb";
const NEW_DRIVER: &str = "590.48.01";
const CAP_FOLDER: &str = "/var/lib/tfgpu/cap";

/// It says how large CUDA finds its GPU, and what limit TensorFlow reads in `config.pb`.
const PROGRAM: &str = r#"
import os, subprocess, tensorflow as tf
subprocess.run(["client", "gpu=0", "size", "take=30000"], check=True)
with open(os.environ["TFGPU_CONFIG_PROTO"], "rb") as file:
    config = tf.compat.v1.ConfigProto.FromString(file.read())
print("limit:", *config.gpu_options.experimental.virtual_devices[0].memory_limit_mb)
"#;

fn set_up() -> Lab {
    let lab = Lab::new();
    lab.shell(ADMIN, INSTALL_PACKAGE).ok();
    let said = lab.shell(ADMIN, "sudo tfgpu install").ok();
    assert!(!said.contains("Now run"), "{said}");
    assert_has(said.lines().last().unwrap(), "Shares are capped");
    lab
}

fn assert_each_way_gets_a_capped_quarter(lab: &Lab) {
    write("/opt/program/main.py", PROGRAM);
    let tensorflow = tool("tensorflow");
    let python = format!("{}/bin/python /opt/program/main.py", tensorflow.display());
    // The image has only a part of glibc.
    let flags = format!(
        "--rm --network none -v {0}:{0}:ro -v /opt/program:/opt/program:ro -v /lib/{TRIPLET}:/lib/{TRIPLET}:ro \
         --annotation tfgpu.fraction=0.25 {GUIDES_IMAGE}",
        tensorflow.display()
    );
    for start in [
        format!("podman run {flags}"),
        format!("docker run {flags}"),
        "tfgpu run --fraction 0.25 --".into(),
    ] {
        let said = lab.shell(RESEARCHER, &format!("{start} {python}")).ok();
        let usable = QUARTER_MIB - 1024;
        assert_has(
            &said,
            &format!("free of {QUARTER_MIB}\n30000: refused\nlimit: {usable}.0\n"),
        );
    }
}

fn limits(lab: &Lab) -> Vec<String> {
    let status = json(&lab.booted.run("tfgpu status --json").ok());
    Vec::from_iter(
        column(&status["leases"], "limit")
            .into_iter()
            .map(String::from),
    )
}

#[test]
#[ignore = "needs root, systemd, Docker, Podman and TensorFlow"]
fn shares_are_capped_after_install_and_again_after_a_new_driver_and_a_reboot() {
    packages::build();
    isolated_on("v2", || {
        let mut lab = set_up();
        assert_each_way_gets_a_capped_quarter(&lab);
        let service =
            "docker run -d --network none --restart always --annotation tfgpu.memory=8GiB";
        lab.shell(RESEARCHER, &format!("{service} {GUIDES_IMAGE} sleep inf"))
            .ok();

        fs::remove_file(format!("/usr/lib/{TRIPLET}/libcudart.so.12")).unwrap();
        lab.host.upgrade_driver(NEW_DRIVER);
        let lab = lab.reboot();
        until("Docker has restarted the service", || {
            !limits(&lab).is_empty()
        });
        assert_eq!(limits(&lab), ["capped"]);
        assert_each_way_gets_a_capped_quarter(&lab);

        lab.booted.run("tfgpu doctor").ok();
        lab.booted.assert_no_unit_has_failed();
        for unit in ["tfgpu-monitor", "tfgpu-selftest.timer"] {
            assert_eq!(lab.booted.property(unit, "ActiveState"), "active");
        }
        let copies = command("ls").arg(CAP_FOLDER).ok();
        assert!(
            copies.lines().all(|copy| copy.starts_with(NEW_DRIVER)),
            "{copies}"
        );
    });
}

#[test]
#[ignore = "needs root, systemd, Docker and Podman"]
fn the_packages_upgrade_proves_a_library_that_has_changed_and_no_other() {
    packages::build();
    isolated_on("v2", || {
        let lab = set_up();
        assert!(!lab.shell(ADMIN, INSTALL_PACKAGE).ok().contains("Testing"));
        let copy = command("ls").arg(CAP_FOLDER).ok();
        let earlier = format!("{CAP_FOLDER}/{}-0123456789abcdef", driver::VERSION);
        fs::rename(format!("{CAP_FOLDER}/{}", copy.trim()), earlier).unwrap();

        assert_has(&lab.shell(ADMIN, INSTALL_PACKAGE).ok(), "cap-save");
        lab.shell(RESEARCHER, "tfgpu run --detach --memory 8GiB sleep 600")
            .ok();
        assert_eq!(limits(&lab), ["capped"]);
    });
}

#[test]
#[ignore = "needs root, systemd, Docker and Podman"]
fn a_self_test_that_hangs_only_delays_the_boot() {
    packages::build();
    isolated_on("v2", || {
        let mut lab = set_up();
        // The unit's own timeout is shortened, so that the test need not wait for it.
        let unit = "/usr/lib/systemd/system/tfgpu-selftest.service";
        write(
            unit,
            read(unit).replace("TimeoutStartSec=5min", "TimeoutStartSec=2s"),
        );
        lab.host.driver_quirk(Quirk::Hangs("cuInit"));
        lab.host.upgrade_driver(NEW_DRIVER);

        let lab = lab.reboot();
        assert_eq!(lab.booted.property("tfgpu-selftest", "Result"), "timeout");
        assert_eq!(lab.booted.property("docker", "ActiveState"), "active");
        let job = lab.shell(RESEARCHER, "tfgpu run --memory 8GiB true");
        assert_has(&job.exits(exit::DONE), "the share is only advisory");
        assert_has(&lab.booted.run("tfgpu doctor").fails(), "FAIL cap");
    });
}
