//! tfgpu's pods beside plain ones, on real containerd 1.7 and 2 with the systemd cgroup driver.

use crate::support::cri::Pod;
use crate::support::engines::*;
use crate::support::systemd::{self, Booted};
use crate::support::*;
use serde_json::json;

const CONFIG: &str = "/etc/containerd/config.toml";
const OLD_PLUGIN: &str = "plugins.'io.containerd.grpc.v1.cri'";
const NEW_PLUGIN: &str = "plugins.'io.containerd.cri.v1.runtime'";
const OPEN_FILES: u32 = 777;

/// The booted system has no CPU controller, so a sandbox's weight is taken out on its way to runc.
const RUNC_WITHOUT_WEIGHTS: &str = r#"#!/bin/sh
case " $* " in *" create "*) sed -i 's/"shares":2//' config.json ;; esac
exec /usr/sbin/runc "$@"
"#;

/// The default runtime as kubespray writes it, and with a snapshotter of its own.
fn default_runtime(plugin: &str) -> String {
    format!(
        "[{plugin}.containerd.runtimes.runc]\nruntime_type = 'io.containerd.runc.v2'\n\
         base_runtime_spec = '/etc/containerd/base.json'\nsnapshotter = 'native'\noptions = {{ systemdCgroup = true }}\n"
    )
}

fn version_2() -> String {
    format!(
        "version = 2\n[{OLD_PLUGIN}]\nsandbox_image = '{IMAGE}'\nrestrict_oom_score_adj = true\n"
    )
}

fn version_3() -> String {
    format!(
        "version = 3\n[plugins.'io.containerd.cri.v1.images'.pinned_images]\nsandbox = '{IMAGE}'\n\
         [{NEW_PLUGIN}]\nrestrict_oom_score_adj = true\n"
    )
}

/// A node that runs the containerd in `tool`, and is not wired yet.
fn node(tool: &str, settings: &str) -> (Host, Booted) {
    systemd::move_temporary_files();
    let host = Host::installed(1);
    host.use_default("cgroup_root");
    systemd::install_tool(tool);
    write_program("/usr/bin/kubelet", "#!/bin/sh");
    write_program("/usr/local/sbin/runc", RUNC_WITHOUT_WEIGHTS);
    let mut base = json(&command("ctr oci spec").ok());
    base["process"]["rlimits"] =
        json!([{"type": "RLIMIT_NOFILE", "hard": OPEN_FILES, "soft": OPEN_FILES}]);
    write("/etc/containerd/base.json", base.to_string());
    write(CONFIG, settings);
    Podman::new(4, "runc")
        .command("save -o /opt/image.tar")
        .arg(IMAGE)
        .ok();

    let booted = Booted::new();
    booted.run("systemctl start containerd").ok();
    booted
        .run("ctr -n k8s.io images import --local --snapshotter native /opt/image.tar")
        .ok();
    (host, booted)
}

fn containerds_check(booted: &Booted) -> String {
    let report = json(&booted.run("tfgpu doctor --json").stdout);
    let mut checks = items(&report["checks"]).iter();
    checks
        .find(|check| check["name"] == "containerd")
        .unwrap()
        .to_string()
}

fn wire(booted: &Booted) {
    booted.run("tfgpu install containerd").ok();
    assert_has(
        &containerds_check(booted),
        "the running daemon has no runtime tfgpu",
    );
    booted.run("systemctl restart containerd").ok();
    assert_has(&containerds_check(booted), r#""status":"ok""#);
}

fn assert_pods_are_alike(booted: &Booted) {
    let script = "echo $(ulimit -n) $TFGPU_MEMORY_MIB";
    let plain = Pod::run(booted, "plain", "", "", script);
    let gpu = Pod::run(booted, "gpu", "tfgpu", "fraction=0.25", script);
    assert_eq!(plain.said, OPEN_FILES.to_string());
    assert_eq!(gpu.said, format!("{OPEN_FILES} {QUARTER_MIB}"));
    for Pod { container, .. } in [plain, gpu] {
        let scope = format!("cri-containerd-{container}.scope");
        assert_eq!(booted.property(&scope, "Slice"), "kubepods.slice");
        let info = json(
            &booted
                .run(&format!("ctr -n k8s.io containers info {container}"))
                .ok(),
        );
        assert_eq!(info["Snapshotter"], "native");
    }
}

#[test]
#[ignore = "needs root, systemd and containerd"]
fn pods_are_alike_on_containerd_1_7() {
    isolated_on("v2", || {
        let (_host, booted) = node("docker", &(version_2() + &default_runtime(OLD_PLUGIN)));
        wire(&booted);
        assert_pods_are_alike(&booted);
    });
}

#[test]
#[ignore = "needs root, systemd and containerd"]
fn pods_are_alike_on_containerd_2() {
    isolated_on("v2", || {
        let (_host, booted) = node("containerd2", &(version_3() + &default_runtime(NEW_PLUGIN)));
        wire(&booted);
        assert_pods_are_alike(&booted);
    });
}

#[test]
#[ignore = "needs root, systemd and containerd"]
fn pods_are_alike_on_containerd_2_with_an_old_file_and_nvidias_drop_in() {
    isolated_on("v2", || {
        let nvidia = format!(
            "[{OLD_PLUGIN}.containerd.runtimes.nvidia]\nruntime_type = 'io.containerd.runc.v2'\n"
        );
        write(
            "/etc/containerd/conf.d/99-nvidia.toml",
            format!("version = 2\n{}{nvidia}", default_runtime(OLD_PLUGIN)),
        );
        let main = format!(
            "imports = ['/etc/containerd/conf.d/*.toml']\n{}",
            version_2()
        );
        let (_host, booted) = node("containerd2", &main);
        wire(&booted);
        assert_pods_are_alike(&booted);
    });
}

#[test]
#[ignore = "needs root, systemd and containerd"]
fn doctor_finds_a_daemon_that_still_has_another_cgroup_driver() {
    isolated_on("v2", || {
        let by_hand =
            read(repo("packaging/containerd/config-v3.toml")).replace("\nversion = 3", "");
        let (_host, booted) = node(
            "containerd2",
            &(version_3() + &default_runtime(NEW_PLUGIN) + &by_hand),
        );
        assert_has(
            &containerds_check(&booted),
            "tfgpu's runtime has another cgroup driver",
        );
        booted.run("tfgpu install containerd").ok();
        assert_has(
            &containerds_check(&booted),
            "still gives tfgpu's pods another cgroup driver",
        );
    });
}

#[test]
#[ignore = "needs root, systemd and containerd"]
fn uninstall_is_refused_while_a_gpu_pod_runs_unless_it_is_forced() {
    isolated_on("v2", || {
        let settings = version_3() + &default_runtime(NEW_PLUGIN);
        let (_host, booted) = node("containerd2", &settings);
        wire(&booted);
        booted.run("tfgpu install podman").ok();
        Pod::run(&booted, "gpu", "tfgpu", "fraction=0.25", "echo up");
        let wired = read(CONFIG);

        assert_has(
            &booted.run("tfgpu uninstall").exits(exit::HOST_FAULT),
            "default/gpu/main",
        );
        assert_has(
            &booted.run("tfgpu uninstall --dry-run").exits(exit::DONE),
            "--force",
        );
        booted.run("tfgpu uninstall podman").ok();
        assert_eq!(read(CONFIG), wired);
        booted.run("tfgpu uninstall --force").ok();
        assert_eq!(read(CONFIG), settings);
    });
}

#[test]
#[ignore = "needs root, systemd and containerd"]
fn uninstall_is_refused_while_a_pod_with_no_lease_runs_under_the_wrapper() {
    isolated_on("v2", || {
        let (_host, booted) = node("containerd2", &(version_3() + &default_runtime(NEW_PLUGIN)));
        wire(&booted);
        Pod::run(&booted, "plain", "", "", "echo up");
        let pod = Pod::run(&booted, "wrapped", "tfgpu", "", "echo up");
        let said = booted.run("tfgpu uninstall").exits(exit::HOST_FAULT);
        // One is the pod's sandbox.
        assert_has(&said, "2 running containers");
        assert_has(&said, &pod.container[..12]);
    });
}
