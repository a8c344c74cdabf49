//! Each of `tfgpu doctor`'s checks, on a host that is broken in just that way.

use crate::support::driver::VERSION;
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
        "runc",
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

/// Each check that is not ok, as `name status remedy`. The exit code must agree with the checks.
#[track_caller]
pub(super) fn findings(doctor: &mut std::process::Command) -> Vec<String> {
    let outcome = doctor.arg("--json").run();
    let report = json(&outcome.stdout);
    let has_failed = column(&report["checks"], "status").contains(&"fail");
    outcome.exits(if has_failed {
        exit::HOST_FAULT
    } else {
        exit::DONE
    });
    let mut findings = Vec::new();
    for check in items(&report["checks"]) {
        if check["status"] != "ok" {
            let words = ["name", "status", "remedy"].map(|key| check[key].as_str().unwrap());
            findings.push(words.join(" "));
        }
    }
    findings
}

/// Breaks a healthy host, and checks that the one finding starts with `expected`.
#[track_caller]
fn assert_found(expected: &str, fault: impl FnOnce(&mut Host)) {
    let mut host = healthy();
    fault(&mut host);
    let found = findings(host.tfgpu("doctor --root").arg(host.path("root")));
    assert_eq!(found.len(), 1, "{expected}: {found:?}");
    assert!(found[0].starts_with(expected), "{expected}: {found:?}");
}

/// Writes a file of the engines' system.
fn put(host: &Host, path: &str, text: &str) {
    write(host.path("root").join(path), text);
}

fn remove(host: &Host, path: &str) {
    fs::remove_file(host.path(path)).unwrap();
}

fn chmod_ledger(host: &Host, mode: &str) {
    command("chmod").arg(mode).arg(host.path("state")).ok();
}

#[test]
fn a_healthy_host_has_no_findings() {
    let host = healthy();
    let found = findings(host.tfgpu("doctor --root").arg(host.path("root")));
    assert!(found.is_empty(), "{found:?}");
}

#[test]
fn a_broken_config_file_is_found() {
    assert_found("config fail fix the file", |host| {
        host.configure("enforce = 'off'\npolcy = 1")
    });
}

#[test]
fn a_missing_broken_or_incomplete_driver_is_found() {
    assert_found("driver fail install it", |host| {
        fs::remove_dir_all(host.path("driver/usr")).unwrap()
    });
    assert_found("driver fail reboot", |host| {
        host.driver_quirk(Quirk::Fails("Init", nvml::VERSION_MISMATCH))
    });
    assert_found("nodes fail as root, run nvidia-modprobe -u", |host| {
        remove(host, "driver/dev/nvidia-uvm")
    });
    assert_found("libraries fail install the driver's CUDA library", |host| {
        fs::remove_file(host.nvml_folder.join(format!("libcuda.so.{VERSION}"))).unwrap()
    });
}

#[test]
fn a_gpu_in_the_wrong_mode_is_found() {
    assert_found("gpu fail create some with nvidia-smi mig", |host| {
        host.quirk(1, Quirk::MigMode)
    });
    assert_found("persistence warn systemctl enable", |host| {
        host.quirk(0, Quirk::NoPersistenceMode)
    });
}

#[test]
fn a_missing_unsafe_or_littered_ledger_is_found() {
    assert_found("ledger fail as root, run install -d", |host| {
        fs::remove_dir_all(host.path("state")).unwrap()
    });
    assert_found("ledger fail run install -d", |host| {
        chmod_ledger(host, "0777")
    });
    assert_found("ledger warn as root", |host| chmod_ledger(host, "0755"));
    assert_found("ledger warn tfgpu release 0123", |host| {
        write(host.path("state/0123456789abcdef.lease"), "{")
    });
}

#[test]
fn an_engine_that_is_not_wired_is_found() {
    assert_found("podman fail tfgpu install podman", |host| {
        remove(host, "root/usr/share/tfgpu/hooks.d/tfgpu.json")
    });
    assert_found("podman fail tfgpu install podman", |host| {
        remove(host, "root/usr/bin/tfgpu")
    });
    assert_found("docker fail fix it", |host| {
        put(host, "etc/docker/daemon.json", "{")
    });
    assert_found("cri-o fail tfgpu install cri-o", |host| {
        remove(host, "root/etc/crio/crio.conf.d/50-tfgpu.conf")
    });
    assert_found("containerd fail tfgpu install containerd", |host| {
        put(host, "etc/containerd/config.toml", "version = 2")
    });
}

#[test]
fn an_engines_file_that_is_not_utf_8_gets_a_real_remedy() {
    for (engine, file) in [
        ("docker", "etc/docker/daemon.json"),
        ("containerd", "etc/containerd/config.toml"),
        ("cri-o", "etc/crio/crio.conf"),
        ("podman", "etc/containers/containers.conf"),
    ] {
        assert_found(&format!("{engine} fail save it as UTF-8"), |host| {
            write(host.path("root").join(file), b"\xff\xfe{\0}\0")
        });
    }
}

#[test]
fn a_precreate_hook_that_would_stop_cri_o_is_found() {
    let hook = read(repo("hooks/podman/tfgpu.json"));
    assert_found("hooks fail keep it in a directory", |host| {
        put(host, "usr/share/containers/oci/hooks.d/x.json", &hook)
    });
}

fn enforce_selinux(host: &Host, booleans: &[(&str, &str)]) {
    put(host, "sys/fs/selinux/enforce", "1");
    put(host, "etc/subuid", "ann:100000:65536");
    for (name, state) in booleans {
        put(host, &format!("sys/fs/selinux/booleans/{name}"), state);
    }
}

const NARROW: &str = "container_use_xserver_devices";
const BROAD: &str = "container_use_devices";

#[test]
fn selinux_gets_the_narrowest_boolean_that_its_policy_has() {
    assert_found(&format!("selinux fail setsebool -P {NARROW} on"), |host| {
        enforce_selinux(host, &[(NARROW, "0 0"), (BROAD, "0 0")])
    });
    assert_found(&format!("selinux fail setsebool -P {BROAD} on"), |host| {
        enforce_selinux(host, &[(BROAD, "0 0")])
    });
}

#[test]
fn selinux_needs_no_boolean_if_one_is_on_or_nothing_is_rootless() {
    for (narrow, broad, removed) in [
        ("1 1", "0 0", None),
        ("0 0", "1 1", None),
        ("0 0", "0 0", Some("root/etc/subuid")),
    ] {
        let host = healthy();
        enforce_selinux(&host, &[(NARROW, narrow), (BROAD, broad)]);
        removed.inspect(|path| remove(&host, path));
        let found = findings(host.tfgpu("doctor --root").arg(host.path("root")));
        assert!(found.is_empty(), "{found:?}");
    }
}

#[test]
fn nodes_that_only_a_group_may_open_are_found() {
    assert_found(
        "access warn give such containers --group-add keep-groups",
        |host| {
            command("chmod 660")
                .arg(host.path("driver/dev/nvidia1"))
                .ok();
        },
    );
}

#[test]
fn a_handler_that_is_unlike_the_default_one_is_found() {
    let change_runc = |host: &Host, lines: &str| {
        let file = "etc/containerd/config.toml";
        let text = read(host.path("root").join(file));
        put(
            host,
            file,
            &text.replacen(".runc]\n", &format!(".runc]\n{lines}\n"), 1),
        );
    };
    assert_found("containerd fail tfgpu install containerd", |host| {
        change_runc(host, "options = { systemdCgroup = true }")
    });
    assert_found("containerd warn tfgpu install containerd", |host| {
        change_runc(host, "snapshotter = 'zfs'")
    });
    assert_found("cri-o warn tfgpu install cri-o", |host| {
        write_program(host.path("root/opt/crun"), "#!/bin/sh");
        put(
            host,
            "etc/crio/crio.conf",
            "crio.runtime.runtimes.crun.runtime_path = '/opt/crun'",
        );
    });
}

#[test]
fn a_guard_that_cri_o_does_not_read_is_found() {
    assert_found("hooks warn tfgpu install cri-o", |host| {
        put(
            host,
            "etc/crio/crio.conf",
            "crio.runtime.hooks_dir = ['/opt']",
        )
    });
}

#[test]
fn engines_with_settings_of_their_own_are_found() {
    assert_found("k3s fail tfgpu install k3s", |host| {
        put(
            host,
            "var/lib/rancher/k3s/agent/etc/containerd/config.toml",
            "version = 3",
        )
    });
    assert_found("microk8s fail in /var/snap/microk8s", |host| {
        put(
            host,
            "var/snap/microk8s/current/args/containerd-template.toml",
            "",
        )
    });
    assert_found("snap-docker fail replace it", |host| {
        remove(host, "root/usr/bin/dockerd");
        put(host, "var/snap/docker/current/config/daemon.json", "{}");
    });
}

#[test]
fn each_engine_that_unannotated_does_not_reach_is_found() {
    let host = healthy();
    host.configure("enforce = 'off'\nunannotated = 'refuse'");
    let docker = r#"{"default-runtime": "tfgpu", "runtimes": {"tfgpu": {"path": "/usr/bin/tfgpu-runtime"}}}"#;
    put(&host, "etc/docker/daemon.json", docker);
    let hook_alone = "engine.hooks_dir = ['/usr/share/tfgpu/hooks.d']";
    put(
        &host,
        "etc/containers/containers.conf.d/99-tfgpu.conf",
        hook_alone,
    );
    assert_eq!(
        findings(host.tfgpu("doctor --root").arg(host.path("root"))),
        [
            "podman warn tfgpu install podman --wrapper",
            "cri-o warn make tfgpu its default runtime",
            "containerd warn make tfgpu its default runtime",
        ]
    );
}

#[test]
fn a_docker_whose_default_runtime_lacks_the_wrapper_is_found() {
    assert_found("docker warn tfgpu install docker", |host| {
        let docker = r#"{"runtimes": {"tfgpu": {"path": "/usr/bin/tfgpu-runtime"}}}"#;
        put(host, "etc/docker/daemon.json", docker);
    });
}

#[test]
fn nvidias_runtime_behind_the_wrapper_needs_only_unannotated() {
    let host = healthy();
    write_program(
        host.path("root/usr/bin/nvidia-container-runtime"),
        "#!/bin/sh",
    );
    let docker = r#"{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}"#;
    put(&host, "etc/docker/daemon.json", docker);
    host.tfgpu("install --root").arg(host.path("root")).ok();
    let found = || findings(host.tfgpu("doctor --root").arg(host.path("root"))).join("\n");
    assert_has(&found(), "nvidia fail set unannotated");
    host.configure("enforce = 'off'\nunannotated = 'whole'");
    assert!(!found().contains("nvidia"), "{}", found());
}

#[test]
fn a_podman_whose_default_runtime_is_nvidias_is_found() {
    let host = healthy();
    write_program(
        host.path("root/usr/bin/nvidia-container-runtime"),
        "#!/bin/sh",
    );
    let settings =
        "[engine]\nruntime = 'gpu'\nruntimes.gpu = ['/usr/bin/nvidia-container-runtime']";
    put(&host, "etc/containers/containers.conf", settings);
    assert_eq!(
        findings(host.tfgpu("doctor --root").arg(host.path("root"))),
        [
            "podman warn tfgpu install podman --wrapper",
            "nvidia fail make runc or tfgpu the default runtime of podman"
        ]
    );
}

#[test]
fn nvidias_own_ways_to_hand_out_gpus_are_found() {
    assert_found("nvidia fail keep the plugin off", |host| {
        put(host, "var/lib/kubelet/device-plugins/nvidia-gpu.sock", "")
    });
    assert_found("nvidia fail keep the driver off", |host| {
        put(
            host,
            "var/lib/kubelet/plugins_registry/gpu.nvidia.com-reg.sock",
            "",
        )
    });
    assert_found("nvidia fail remove /usr/share", |host| {
        let hook = "usr/share/containers/oci/hooks.d/oci-nvidia-hook.json";
        put(host, hook, "{}");
    });
    let cri_o = "etc/crio/crio.conf";
    assert_found(
        "nvidia fail make runc or tfgpu the default runtime of cri-o",
        |host| put(host, cri_o, "crio.runtime.default_runtime = 'nvidia'"),
    );
    assert_found("nvidia fail remove /opt/nvidia.json", |host| {
        let hooks = "crio.runtime.hooks_dir = ['/opt', '/usr/share/containers/oci/hooks.d']";
        put(host, cri_o, hooks);
        put(host, "opt/nvidia.json", "{}");
    });
    assert_found("nvidia warn ask with", |host| {
        put(host, "etc/cdi/nvidia.yaml", "")
    });
}

/// The status, detail and remedy of the check `limits`, under this value of `enforce`.
fn limits(host: &Host, enforce: &str) -> String {
    host.configure(&format!("enforce = '{enforce}'"));
    let report = json(&host.doctor().arg("--json").run().stdout);
    let mut text = String::new();
    for check in items(&report["checks"]) {
        if check["name"] == "limits" {
            text += &format!(
                "{} {} {}",
                check["status"], check["detail"], check["remedy"]
            );
        }
    }
    text
}

fn host_with_caps() -> Host {
    let mut host = Host::new(2);
    host.offer_hard_limits("dmem");
    host
}

#[test]
fn limits_are_advisory_without_cgroup_v2() {
    assert_has(
        &limits(&Host::new(2), "auto"),
        r#""warn" "advisory: this host is not on cgroup v2""#,
    );
}

#[test]
fn a_kernel_without_the_controller_is_named() {
    let host = Host::new(2);
    host.make_cgroup("", "cpu");
    assert_has(&limits(&host, "require"), "CONFIG_CGROUP_DMEM");
}

#[test]
fn limits_are_hard_where_the_driver_and_the_kernel_offer_hard_limits() {
    assert_has(
        &limits(&host_with_caps(), "require"),
        r#""ok" "hard for root's containers"#,
    );
}

#[test]
fn limits_are_advisory_without_persistence_mode() {
    let mut host = host_with_caps();
    host.quirk(1, Quirk::NoPersistenceMode);
    assert_has(
        &limits(&host, "auto"),
        r#""warn" "advisory: GPU 1 is not in persistence mode""#,
    );
}

#[test]
fn a_driver_without_caps_fails_only_where_they_are_required() {
    let mut host = host_with_caps();
    host.quirk(1, Quirk::NoPersistenceMode);
    host.withhold("nvmlDeviceSetMemoryLimits_v1");
    assert_has(
        &limits(&host, "require"),
        r#""fail" "hard limits are required, but the driver"#,
    );
    assert_has(
        &limits(&host, "auto"),
        r#""ok" "advisory: the driver cannot limit memory before release 615""#,
    );
}
