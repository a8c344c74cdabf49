//! Each of `tfgpu doctor`'s checks, on a host that is broken in just that way.

use crate::support::driver::VERSION;
use crate::support::engines::*;
use crate::support::*;
use std::fs;

/// A host whose engines' files are under `root`.
fn healthy() -> Host {
    let host = Host::new(2);
    host.configure("enforce = 'off'");
    for program in [
        "tfgpu",
        "tfgpu-runtime",
        "podman",
        "dockerd",
        "crio",
        "containerd",
        "kubelet",
    ] {
        write_program(host.path("root/usr/bin").join(program), "#!/bin/sh");
    }
    host.tfgpu("install --root").arg(host.path("root")).ok();
    host.tfgpu("run true").ok();
    host
}

/// Each check that is not ok, as `name status remedy`.
#[track_caller]
fn findings(doctor: &mut std::process::Command) -> Vec<String> {
    let outcome = doctor.arg("--json").run();
    let report = json(&outcome.stdout);
    outcome.exits(column(&report["checks"], "status").contains(&"fail").into());
    let flagged = items(&report["checks"])
        .iter()
        .filter(|check| check["status"] != "ok");
    flagged
        .map(|check| {
            ["name", "status", "remedy"]
                .map(|key| check[key].as_str().unwrap())
                .join(" ")
        })
        .collect()
}

#[test]
fn each_fault_is_found_with_its_remedy() {
    fn put(host: &Host, path: &str, text: &str) {
        write(host.path("root").join(path), text);
    }
    fn remove(host: &Host, path: &str) {
        fs::remove_file(host.path(path)).unwrap();
    }
    fn chmod(host: &Host, mode: &str) {
        command("chmod").arg(mode).arg(host.path("state")).ok();
    }
    type Fault = fn(&mut Host);
    let faults: [(&str, Fault); 24] = [
        ("", |_| {}),
        ("config fail mend the file", |host| {
            host.configure("enforce = 'off'\npolcy = 1")
        }),
        ("driver fail install it", |host| {
            fs::remove_dir_all(host.path("driver/usr")).unwrap()
        }),
        ("driver fail reboot", |host| {
            host.change(|scenario| {
                scenario.quirks = vec![Quirk::Fails("Init", nvml::VERSION_MISMATCH)]
            })
        }),
        ("gpu fail to share it by memory", |host| {
            host.quirk(1, Quirk::MigMode)
        }),
        ("nodes fail as root, run nvidia-modprobe -u", |host| {
            remove(host, "driver/dev/nvidia-uvm")
        }),
        ("libraries fail install the driver's CUDA library", |host| {
            fs::remove_file(host.nvml_folder.join(format!("libcuda.so.{VERSION}"))).unwrap()
        }),
        ("persistence warn systemctl enable", |host| {
            host.quirk(0, Quirk::NoPersistenceMode)
        }),
        ("ledger fail as root, run install -d", |host| {
            fs::remove_dir_all(host.path("state")).unwrap()
        }),
        ("ledger fail run install -d", |host| chmod(host, "0777")),
        ("ledger warn as root", |host| chmod(host, "0755")),
        ("ledger warn tfgpu release 0123", |host| {
            write(host.path("state/0123456789abcdef.lease"), "{")
        }),
        ("podman fail tfgpu install podman", |host| {
            remove(host, "root/usr/share/tfgpu/hooks.d/tfgpu.json")
        }),
        ("podman fail tfgpu install podman", |host| {
            remove(host, "root/usr/bin/tfgpu")
        }),
        ("docker fail mend it", |host| {
            put(host, "etc/docker/daemon.json", "{")
        }),
        ("cri-o fail tfgpu install cri-o", |host| {
            remove(host, "root/etc/crio/crio.conf.d/50-tfgpu.conf")
        }),
        ("containerd fail tfgpu install containerd", |host| {
            put(host, "etc/containerd/config.toml", "version = 2")
        }),
        ("hooks fail keep it in a folder", |host| {
            put(
                host,
                "usr/share/containers/oci/hooks.d/x.json",
                &read(repo("hooks/podman/tfgpu.json")),
            )
        }),
        ("selinux fail setsebool", |host| {
            put(host, "sys/fs/selinux/enforce", "1");
            put(host, "sys/fs/selinux/booleans/container_use_devices", "0 0");
        }),
        ("nvidia fail keep the plugin off", |host| {
            put(host, "var/lib/kubelet/device-plugins/nvidia-gpu.sock", "")
        }),
        ("nvidia fail remove /usr/share", |host| {
            put(
                host,
                "usr/share/containers/oci/hooks.d/oci-nvidia-hook.json",
                "{}",
            )
        }),
        (
            "nvidia fail make runc or tfgpu the default runtime of cri-o",
            |host| {
                put(
                    host,
                    "etc/crio/crio.conf",
                    "crio.runtime.default_runtime = 'nvidia'",
                )
            },
        ),
        ("nvidia fail remove /opt/nvidia.json", |host| {
            put(
                host,
                "etc/crio/crio.conf",
                "crio.runtime.hooks_dir = ['/opt']",
            );
            put(host, "opt/nvidia.json", "{}");
        }),
        ("nvidia warn ask with", |host| {
            put(host, "etc/cdi/nvidia.yaml", "")
        }),
    ];
    for (expected, fault) in faults {
        let mut host = healthy();
        fault(&mut host);
        let found = findings(host.tfgpu("doctor --root").arg(host.path("root")));
        assert!(
            found.len() == usize::from(!expected.is_empty())
                && found.concat().starts_with(expected),
            "{expected}: {found:?}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn versions_and_runtimes_are_judged_on_the_live_host() {
    isolated(|| {
        let host = Host::installed(1);
        let doctor = || findings(&mut host.tfgpu("doctor")).join("\n");
        write_program(
            "/usr/bin/dockerd",
            "#!/bin/sh\necho Docker version 20.10.24+dfsg1, build 5d6db84",
        );
        host.tfgpu("install").ok();
        host.configure("enforce = 'off'\nruntime = 'youki'");
        assert_eq!(
            doctor(),
            "docker fail upgrade it to 24 or later\nruntime fail install it, or change runtime in the config file"
        );
        write(
            "/etc/docker/daemon.json",
            r#"{"default-runtime": "nvidia"}"#,
        );
        assert_has(
            &doctor(),
            "nvidia fail make runc or tfgpu the default runtime of docker",
        );
    });
}

#[test]
fn the_kind_of_limit_is_named_with_what_keeps_it_from_being_hard() {
    let mut host = Host::new(2);
    let limits = |host: &Host, enforce: &str| {
        host.configure(&format!("enforce = '{enforce}'"));
        let report = json(&host.tfgpu("doctor --json").run().stdout);
        let checks = items(&report["checks"])
            .iter()
            .filter(|check| check["name"] == "limits");
        checks
            .map(|check| {
                format!(
                    "{} {} {}",
                    check["status"], check["detail"], check["remedy"]
                )
            })
            .collect::<String>()
    };
    assert_has(
        &limits(&host, "auto"),
        r#""warn" "advisory: this host is not on cgroup v2""#,
    );
    host.make_cgroup("", "cpu");
    assert_has(&limits(&host, "require"), "CONFIG_CGROUP_DMEM");
    host.offer_caps("dmem");
    assert_has(
        &limits(&host, "require"),
        r#""ok" "hard for root's containers"#,
    );
    host.quirk(1, Quirk::NoPersistenceMode);
    assert_has(
        &limits(&host, "auto"),
        r#""warn" "advisory: GPU 1 is not in persistence mode""#,
    );
    host.withhold("nvmlDeviceSetMemoryLimits_v1");
    assert_has(
        &limits(&host, "require"),
        r#""fail" "hard ones are required, but the driver"#,
    );
    assert_has(
        &limits(&host, "auto"),
        r#""ok" "advisory: the driver cannot cap memory before release 615""#,
    );
}
