//! `tfgpu install` and `uninstall`, on a folder that stands for a host.

use crate::support::docker::with_docker_tools;
use crate::support::*;
use std::path::Path;

const DAEMON: &str = "{\n    \"runtimes\": {\"nvidia\": {\"path\": \"nvidia-container-runtime\", \"args\": []}},\n    \"mtu\": 1450\n}";
const CONTAINERD: &str = r#"# Ours, by hand.
version = 2

[plugins."io.containerd.grpc.v1.cri".containerd]
  default_runtime_name = "nvidia"  # for now
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
    runtime_type = "io.containerd.runc.v2"
    options = { BinaryName = "/usr/bin/nvidia-container-runtime", SystemdCgroup = true }

[metrics]
  address = "127.0.0.1:1338"
"#;

/// A system with these files, and with the programs where a package puts them.
pub(super) fn system(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for program in ["tfgpu", "tfgpu-runtime"] {
        write_program(root.path().join("usr/bin").join(program), "#!/bin/sh");
    }
    for (path, text) in files {
        write(root.path().join(path), text);
    }
    root
}

pub(super) fn tfgpu(root: &Path, words: &str) -> Outcome {
    command(TFGPU).words(words).arg("--root").arg(root).run()
}

/// Every file's mode, name and content.
pub(super) fn contents(root: &Path) -> String {
    command("sh -c")
        .arg("find . -type f | sort | xargs stat -c '%a %n'; find . -type f | sort | xargs cat")
        .current_dir(root)
        .ok()
}

const ALL: &str = "podman docker cri-o containerd";

/// A system in which an admin has configured every engine.
fn configured_system() -> tempfile::TempDir {
    let root = system(&[
        ("etc/docker/daemon.json", DAEMON),
        ("etc/containerd/config.toml", CONTAINERD),
        (
            "etc/containers/containers.conf",
            "[engine]\nhooks_dir = ['/opt/hooks']",
        ),
        (
            "etc/containers/containers.conf.d/5.conf",
            "[engine]\nhooks_dir = ['/opt/more', {append = true}]",
        ),
        (
            "etc/crio/crio.conf.d/10-crio.conf",
            "[crio.runtime.runtimes.crun]\nmonitor_path = '/opt/conmon'",
        ),
    ]);
    command("chmod 600")
        .arg(root.path().join("etc/docker/daemon.json"))
        .ok();
    root
}

fn installed_system() -> tempfile::TempDir {
    let root = configured_system();
    tfgpu(root.path(), &format!("install {ALL}")).ok();
    root
}

#[test]
fn a_dry_run_shows_the_diff_and_changes_nothing() {
    let root = configured_system();
    let before = contents(root.path());
    let diff = tfgpu(root.path(), &format!("install --dry-run {ALL}")).ok();
    assert_has(&diff, "+BinaryName = \"/usr/bin/tfgpu-runtime\"");
    assert_eq!(contents(root.path()), before);
}

#[test]
fn install_keeps_other_settings_and_says_what_to_restart() {
    let system = configured_system();
    let root = system.path();
    let said = tfgpu(root, &format!("install {ALL}")).ok();
    assert_has(&said, "systemctl reload docker\n  systemctl restart crio");
    let mut expected = json(DAEMON);
    expected["runtimes"]["tfgpu"] =
        json(&read(repo("packaging/docker/daemon.json")))["runtimes"]["tfgpu"].clone();
    expected["default-runtime"] = "tfgpu".into();
    assert_eq!(json(&read(root.join("etc/docker/daemon.json"))), expected);
    let containerd = read(root.join("etc/containerd/config.toml"));
    assert!(
        CONTAINERD.lines().all(|line| containerd.contains(line)),
        "{containerd}"
    );
    assert_has(
        &containerd,
        "BinaryName = \"/usr/bin/tfgpu-runtime\"\nSystemdCgroup = true",
    );
    let drop_in = read(root.join("etc/containers/containers.conf.d/99-tfgpu.conf"));
    assert_has(
        &drop_in,
        r#"["/opt/hooks", "/opt/more", "/usr/share/tfgpu/hooks.d"]"#,
    );
    assert_has(
        &read(root.join("etc/crio/crio.conf.d/50-tfgpu.conf")),
        "monitor_path = '/opt/conmon'",
    );
    assert_has(&contents(root), "600 ./etc/docker/daemon.json");
}

#[test]
fn a_second_install_changes_nothing() {
    let root = installed_system();
    assert_eq!(tfgpu(root.path(), "install").ok(), "Nothing to change.\n");
}

#[test]
fn uninstalling_engine_by_engine_brings_every_byte_back() {
    let system = configured_system();
    let root = system.path();
    let before = contents(root);
    tfgpu(root, &format!("install {ALL}")).ok();
    tfgpu(root, "install").ok();

    tfgpu(root, "uninstall podman").ok();
    let guard = root.join("usr/share/containers/oci/hooks.d/tfgpu-guard.json");
    assert!(guard.exists(), "CRI-O still needs it");
    tfgpu(root, "uninstall").ok();
    assert_eq!(contents(root), before);
    assert_eq!(tfgpu(root, "uninstall").ok(), "Nothing to change.\n");
}

#[test]
fn uninstalling_the_only_engine_leaves_the_units_that_jobs_need() {
    let root = system(&[("etc/docker/daemon.json", "{}")]);
    tfgpu(root.path(), "install").ok();
    let link = root
        .path()
        .join("etc/systemd/system/multi-user.target.wants/tfgpu-monitor.service");
    std::fs::create_dir_all(link.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink("../tfgpu-monitor.service", &link).unwrap();
    assert!(
        !tfgpu(root.path(), "uninstall docker")
            .ok()
            .contains("monitor")
    );
    assert_has(
        &tfgpu(root.path(), "uninstall").ok(),
        "systemctl stop tfgpu-monitor",
    );
    assert!(!link.is_symlink());
}

#[test]
fn uninstall_keeps_later_changes_but_no_default_that_names_tfgpu() {
    let root = system(&[
        ("etc/docker/daemon.json", "{}"),
        ("etc/containerd/config.toml", CONTAINERD),
    ]);
    let path = |path| root.path().join(path);
    tfgpu(root.path(), "install docker containerd").ok();
    let change = |file, from, to| write(path(file), read(path(file)).replacen(from, to, 1));
    change("etc/docker/daemon.json", "{", r#"{"debug": true,"#);
    change(
        "etc/containerd/config.toml",
        r#"name = "nvidia""#,
        r#"name = "tfgpu""#,
    );
    write(
        path("etc/crio/crio.conf"),
        "[crio.runtime]\ndefault_runtime = 'tfgpu'\nruntimes.mine.runtime_path = '/usr/bin/tfgpu-runtime'\n",
    );

    assert_has(
        &tfgpu(root.path(), "uninstall").exits(exit::DONE),
        "/etc/crio/crio.conf also names tfgpu",
    );
    assert_eq!(
        json(&read(path("etc/docker/daemon.json"))),
        json(r#"{"debug": true}"#)
    );
    assert!(!read(path("etc/crio/crio.conf")).contains("default_runtime"));
    // The file has no runc, which containerd would otherwise look for.
    assert_eq!(
        read(path("etc/containerd/config.toml")),
        CONTAINERD.replace(
            "  default_runtime_name = \"nvidia\"  # for now",
            "default_runtime_name = \"nvidia\""
        )
    );
}

#[test]
fn a_file_that_cannot_be_merged_stops_everything() {
    for (file, text, why) in [
        ("etc/docker/daemon.json", "{\n\"mtu\": 1450,\n}", "line 3"),
        (
            "etc/docker/daemon.json",
            r#"{"runtimes": []}"#,
            "runtimes is not an object",
        ),
        (
            "etc/containerd/config.toml",
            "version = 2\n[plugins",
            "line 2",
        ),
        (
            "etc/containerd/config.toml",
            "plugins = 1",
            "plugins is not a table",
        ),
        (
            "etc/containerd/config.toml",
            "disabled_plugins = ['cri']",
            "runs no pods",
        ),
        (
            "etc/containerd/config.toml",
            "version = '3'",
            "version is not a whole number",
        ),
        ("etc/containers/containers.conf", "[engine", "line 1"),
        (
            "etc/containers/containers.conf.d/zz.conf",
            "engine.hooks_dir = []",
            "must list /usr/share/tfgpu/hooks.d",
        ),
    ] {
        let root = system(&[(file, text)]);
        let before = contents(root.path());
        let said = tfgpu(root.path(), "install podman docker containerd").exits(exit::HOST_FAULT);
        assert_has(&said, file);
        assert_has(&said, why);
        assert_eq!(contents(root.path()), before);
    }
}

#[test]
fn a_system_with_no_engine_is_set_up_for_jobs() {
    let said = tfgpu(system(&[]).path(), "install").exits(exit::DONE);
    assert_has(&said, "only tfgpu run is set up");
    assert_has(&said, "tfgpu-selftest.service");
    assert_has(&said, "systemctl enable --now tfgpu-monitor");
}

#[test]
fn a_write_that_fails_undoes_the_earlier_ones() {
    let root = system(&[
        ("etc/docker/daemon.json", DAEMON),
        ("var/lib", "not a folder"),
    ]);
    let before = contents(root.path());
    assert_has(
        &tfgpu(root.path(), "install docker").exits(exit::HOST_FAULT),
        "nothing was changed",
    );
    assert_eq!(contents(root.path()), before);
}

/// The lines of a TOML file that are neither blank nor comments.
fn settings(text: &str) -> Vec<&str> {
    text.lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect()
}

#[test]
fn containerd_gets_the_settings_in_packaging() {
    for (version, start) in [(2, ""), (3, "version = 3\n")] {
        let root = system(&[("etc/containerd/config.toml", start)]);
        tfgpu(root.path(), "install").ok();
        let shipped = read(repo(&format!(
            "packaging/containerd/config-v{version}.toml"
        )));
        assert_eq!(
            settings(&read(root.path().join("etc/containerd/config.toml"))),
            settings(&shipped)
        );
    }
}

#[test]
#[ignore = "needs containerd and Docker"]
fn the_engines_accept_what_install_wrote() {
    let default = with_docker_tools("containerd config default").ok();
    let inline = "version = 2\nplugins = { 'io.containerd.grpc.v1.cri' = { containerd = { snapshotter = 'native' } } }";
    for start in [CONTAINERD, &default, "", inline, "[debug]\nlevel = 'warn'"] {
        let root = system(&[
            ("etc/containerd/config.toml", start),
            ("etc/docker/daemon.json", DAEMON),
        ]);
        tfgpu(root.path(), "install docker containerd").ok();
        let mut containerd = with_docker_tools("containerd --config");
        let dump = containerd
            .arg(root.path().join("etc/containerd/config.toml"))
            .words("config dump")
            .ok();
        assert_has(&dump, "BinaryName = \"/usr/bin/tfgpu-runtime\"");
        assert_has(
            &dump,
            if start == CONTAINERD {
                "runtimes.nvidia]"
            } else {
                "runtimes.runc]"
            },
        );
        with_docker_tools("dockerd --validate --config-file")
            .arg(root.path().join("etc/docker/daemon.json"))
            .ok();
    }
}

#[test]
fn a_link_under_the_root_stays_under_it() {
    let root = system(&[]);
    let outside = tempfile::tempdir().unwrap();
    let inside = root
        .path()
        .join(outside.path().strip_prefix("/").unwrap())
        .join("daemon.json");
    write(&inside, "{}");
    std::fs::create_dir(root.path().join("etc")).unwrap();
    std::os::unix::fs::symlink(outside.path(), root.path().join("etc/docker")).unwrap();
    tfgpu(root.path(), "install").ok();
    assert_has(&read(inside), "tfgpu-runtime");
    assert_eq!(std::fs::read_dir(&outside).unwrap().count(), 0);
}

#[test]
fn a_cri_o_drop_in_that_was_made_by_hand_keeps_its_settings() {
    let file = "etc/crio/crio.conf.d/50-tfgpu.conf";
    let handler =
        "[crio.runtime.runtimes.tfgpu]\nruntime_path = \"/old\"\nmonitor_path = \"/opt/conmon\"\n";
    let by_hand =
        format!("[crio.runtime]\ndefault_runtime = \"tfgpu\"\nlog_level = \"warn\"\n{handler}");
    let root = system(&[(file, &by_hand)]);
    tfgpu(root.path(), "install").ok();
    assert_eq!(
        read(root.path().join(file)),
        by_hand.replace("/old", "/usr/bin/tfgpu-runtime")
    );
    tfgpu(root.path(), "uninstall").ok();
    assert_eq!(
        read(root.path().join(file)),
        "[crio.runtime]\nlog_level = \"warn\"\n"
    );
}

/// A system whose containerd config imports a file that sets `SystemdCgroup` under `plugin`.
fn system_with_import(version: u8, plugin: &str) -> tempfile::TempDir {
    let import =
        format!("plugins.'{plugin}'.containerd.runtimes.runc.options.SystemdCgroup = true");
    let main = format!("version = {version}\nimports = ['conf.d/*.toml']\n");
    system(&[
        ("etc/containerd/config.toml", &main),
        ("etc/containerd/conf.d/a.toml", &import),
    ])
}

#[test]
fn an_import_that_containerd_merges_is_heeded() {
    let root = system_with_import(3, "io.containerd.cri.v1.runtime");
    assert_has(
        &tfgpu(root.path(), "install --dry-run").ok(),
        "+SystemdCgroup = true",
    );
}

#[test]
fn an_import_that_would_replace_the_runtime_stops_the_install() {
    let root = system_with_import(2, "io.containerd.grpc.v1.cri");
    let said = tfgpu(root.path(), "install").exits(exit::HOST_FAULT);
    assert_has(
        &said,
        "/etc/containerd/conf.d/a.toml replaces its CRI table",
    );
}
