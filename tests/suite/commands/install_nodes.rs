//! `tfgpu install` on Kubernetes nodes, where tfgpu's handler must be like the default one.

use super::install::{contents, system, tfgpu};
use crate::support::*;
use std::path::Path;
use toml_edit::DocumentMut;

const CRI_O_DROP_IN: &str = "etc/crio/crio.conf.d/50-tfgpu.conf";
const CRI_O_PACKAGE: &str = r#"[crio.runtime]
default_runtime = "crun"
[crio.runtime.runtimes.runc]
monitor_path = "/wrong/conmon"
[crio.runtime.runtimes.crun]
runtime_path = "/usr/libexec/crio/crun"
runtime_root = "/run/crun"
runtime_type = "pod"
monitor_path = "/usr/libexec/crio/conmonrs"
monitor_cgroup = "pod"
monitor_env = ["PATH=/usr/bin"]
allowed_annotations = ["io.containers.trace-syscall"]
platform_runtime_paths = { "linux/amd64" = "/usr/libexec/crio/crun" }
"#;
const MARK: &str = " # follows the default runtime";
const CRUNS_LINK: &str = "/etc/tfgpu/wrapped/usr/libexec/crio/crun";

fn cri_o_node(more: &str) -> tempfile::TempDir {
    let root = system(&[
        ("etc/crio/crio.conf.d/10-crio.conf", CRI_O_PACKAGE),
        ("etc/crio/crio.conf.d/20-more.conf", more),
    ]);
    write_program(root.path().join("usr/libexec/crio/crun"), "#!/bin/sh");
    root
}

/// A second install must change nothing, and uninstall must bring back the `contents` from `before`.
#[track_caller]
fn assert_settled_and_removable(root: &Path, before: &str) {
    assert_eq!(tfgpu(root, "install cri-o").ok(), "Nothing to change.\n");
    tfgpu(root, "uninstall").ok();
    assert_eq!(contents(root), before);
}

/// Each setting of tfgpu's handler, as `key = value`.
fn cri_o_handler(root: &Path) -> Vec<String> {
    let document: DocumentMut = read(root.join(CRI_O_DROP_IN)).parse().unwrap();
    let handler = document["crio"]["runtime"]["runtimes"]["tfgpu"]
        .as_table()
        .unwrap();
    handler
        .iter()
        .map(|(key, value)| format!("{key} ={value}").replace(MARK, ""))
        .collect()
}

#[test]
fn cri_os_handler_gets_the_default_handlers_monitor_and_runtime() {
    let root = cri_o_node("");
    let before = contents(root.path());
    // An earlier install may have left such a file, and must end up the same as a first one.
    for earlier in ["", &read(repo("packaging/cri-o/50-tfgpu.conf"))] {
        if !earlier.is_empty() {
            write(root.path().join(CRI_O_DROP_IN), earlier);
        }
        tfgpu(root.path(), "install cri-o").ok();
        assert_eq!(
            cri_o_handler(root.path()),
            [
                &format!("runtime_path = {CRUNS_LINK:?}"),
                r#"runtime_root = "/run/tfgpu-runtime""#,
                r#"runtime_type = "pod""#,
                r#"monitor_path = "/usr/libexec/crio/conmonrs""#,
                r#"monitor_cgroup = "pod""#,
                r#"monitor_env = ["PATH=/usr/bin"]"#,
                r#"allowed_annotations = ["io.containers.trace-syscall"]"#,
            ]
        );
        let link = root.path().join(&CRUNS_LINK[1..]);
        assert_eq!(
            link.read_link().unwrap(),
            Path::new("/usr/bin/tfgpu-runtime")
        );
        assert_settled_and_removable(root.path(), &before);
    }
}

#[test]
fn a_runtime_in_the_config_file_is_not_overridden_by_a_link() {
    let root = cri_o_node("");
    write(
        root.path().join("etc/tfgpu/config.toml"),
        "runtime = 'youki'",
    );
    tfgpu(root.path(), "install cri-o").ok();
    assert_eq!(
        cri_o_handler(root.path())[0],
        r#"runtime_path = "/usr/bin/tfgpu-runtime""#
    );
}

#[test]
fn a_handler_that_has_become_the_default_keeps_what_it_had() {
    let root = cri_o_node("");
    tfgpu(root.path(), "install cri-o").ok();
    write(
        root.path().join("etc/crio/crio.conf.d/99.conf"),
        "crio.runtime.default_runtime = 'tfgpu'",
    );
    assert_eq!(
        tfgpu(root.path(), "install cri-o").ok(),
        "Nothing to change.\n"
    );
}

#[test]
fn the_guard_goes_where_cri_os_hooks_dir_points() {
    for (hooks_dir, expected) in [
        (
            "['/run/containers/oci/hooks.d', '/etc/hooks/']",
            "etc/hooks",
        ),
        ("[]", "etc/tfgpu/guard.d"),
    ] {
        let root = cri_o_node(&format!("crio.runtime.hooks_dir = {hooks_dir}"));
        let before = contents(root.path());
        tfgpu(root.path(), "install cri-o").ok();
        assert_has(
            &read(root.path().join(expected).join("tfgpu-guard.json")),
            "guard",
        );
        let is_listed =
            read(root.path().join(CRI_O_DROP_IN)).contains(r#"hooks_dir = ["/etc/tfgpu/guard.d"]"#);
        assert_eq!(is_listed, hooks_dir == "[]");
        assert_settled_and_removable(root.path(), &before);
    }
}

#[test]
fn a_later_hooks_dir_that_can_keep_no_guard_stops_the_install() {
    let file = "etc/crio/crio.conf.d/99-site.conf";
    let root = system(&[(file, "crio.runtime.hooks_dir = ['/run/hooks']")]);
    let said = tfgpu(root.path(), "install cri-o").exits(exit::HOST_FAULT);
    assert_has(&said, file);
    assert_has(&said, "must list /etc/tfgpu/guard.d");
}

const RUNTIMES: &str = "plugins.'io.containerd.cri.v1.runtime'.containerd";

/// The lines that `install` adds to a containerd file of version 3 with these settings.
fn added_to_containerd(settings: &str) -> Vec<String> {
    let before = format!("version = 3\n[{RUNTIMES}]\n{settings}\n");
    let root = system(&[("etc/containerd/config.toml", &before)]);
    write_program(root.path().join("usr/local/bin/crun"), "#!/bin/sh");
    tfgpu(root.path(), "install").ok();
    let after = read(root.path().join("etc/containerd/config.toml"));
    let is_new = |line: &&str| line.contains('=') && !before.lines().any(|old| old == *line);
    after
        .lines()
        .filter(is_new)
        .map(|line| line.replace(MARK, ""))
        .collect()
}

#[test]
fn containerds_runtime_follows_a_default_that_is_crun() {
    let added = added_to_containerd(
        "default_runtime_name = 'crun'\n\
         runtimes.crun = { pod_annotations = ['lab/*'], cgroup_writable = true, options = { binaryName = 'crun' } }",
    )
    .join("\n");
    assert_has(
        &added,
        r#"BinaryName = "/etc/tfgpu/wrapped/usr/local/bin/crun""#,
    );
    assert_has(&added, r#"pod_annotations = ["lab/*", "tfgpu.*""#);
    assert_has(&added, "cgroup_writable = true");
    assert!(!added.contains("binaryName"), "{added}");
}

#[test]
fn containerds_runtime_copies_runc_where_the_default_has_another_shim() {
    let added = added_to_containerd(
        "default_runtime_name = 'kata'\n\
         runtimes.kata = { runtime_type = 'io.containerd.kata.v2', options = { ConfigPath = '/kata' } }\n\
         runtimes.runc.options.SystemdCgroup=true",
    );
    assert_eq!(
        added[2..],
        [
            r#"BinaryName = "/usr/bin/tfgpu-runtime""#,
            "SystemdCgroup = true"
        ]
    );
}

#[test]
fn a_change_of_the_default_runtime_is_followed_but_the_admins_own_value_stays() {
    let file = "etc/containerd/config.toml";
    let runc = "snapshotter = 'zfs'\nbase_runtime_spec = '/a'\ncni_conf_dir = '/a'\noptions.SystemdCgroup = true\n";
    let root = system(&[(
        file,
        &format!("version = 3\n[{RUNTIMES}.runtimes.runc]\n{runc}"),
    )]);
    let path = root.path().join(file);
    tfgpu(root.path(), "install").ok();
    let changed = read(&path)
        .replace(runc, "base_runtime_spec = '/b'\ncni_conf_dir = '/b'\n")
        .replace(
            &format!("cni_conf_dir = '/a'{MARK}"),
            "cni_conf_dir = '/own'",
        );
    write(&path, changed);
    tfgpu(root.path(), "install").ok();
    let after = read(&path);
    assert_eq!(
        after.matches("base_runtime_spec = '/b'").count(),
        2,
        "{after}"
    );
    assert_has(&after, "cni_conf_dir = '/own'");
    assert!(!after.contains("zfs") && !after.contains("true"), "{after}");
}

#[test]
fn a_runtime_that_was_written_by_hand_in_an_import_gets_advice() {
    let import = "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes]\n\
                  runc.options.SystemdCgroup = true\ntfgpu.options.BinaryName = '/usr/bin/tfgpu-runtime'";
    let root = system(&[
        (
            "etc/containerd/config.toml",
            "version = 2\nimports = ['a.toml']",
        ),
        ("etc/containerd/a.toml", import),
    ]);
    assert_has(
        &tfgpu(root.path(), "install").exits(exit::DONE),
        "make SystemdCgroup match",
    );
}

#[test]
fn a_containerd_that_only_docker_uses_is_left_alone_unless_it_is_named() {
    let file = "etc/containerd/config.toml";
    let root = system(&[("etc/docker/daemon.json", "{}"), (file, "version = 2\n")]);
    let said = tfgpu(root.path(), "install").exits(exit::DONE);
    assert_has(&said, "containerd was left alone");
    assert!(!said.contains("restart containerd"), "{said}");
    assert_eq!(read(root.path().join(file)), "version = 2\n");
    tfgpu(root.path(), "install containerd").ok();
    assert_has(&read(root.path().join(file)), "tfgpu-runtime");
}

#[test]
fn uninstall_leaves_no_default_runtime_that_would_be_missing() {
    let import = "etc/containerd/conf.d/a.toml";
    let podman = "etc/containers/containers.conf";
    let docker = "etc/docker/daemon.json";
    let root = system(&[
        (
            "etc/containerd/config.toml",
            "version = 3\nimports = ['conf.d/*.toml']",
        ),
        (
            import,
            &format!("[{RUNTIMES}]\ndefault_runtime_name = 'tfgpu'\n"),
        ),
        (podman, "[engine]\nruntime = '/usr/bin/tfgpu-runtime'\n"),
        (
            docker,
            r#"{"default-runtime": "gpu", "runtimes": {"gpu": {"path": "/usr/bin/tfgpu-runtime"}}}"#,
        ),
    ]);
    tfgpu(root.path(), "install podman docker containerd").ok();
    tfgpu(root.path(), "uninstall").ok();
    assert_eq!(read(root.path().join(import)), format!("[{RUNTIMES}]\n"));
    assert_eq!(read(root.path().join(podman)), "[engine]\n");
    assert!(!read(root.path().join(docker)).contains("default-runtime"));
}

#[test]
fn another_runtime_becomes_the_default_where_there_is_no_runc() {
    let file = "etc/containerd/config.toml";
    let before = format!(
        "version = 3\n[{RUNTIMES}]\ndefault_runtime_name = \"crun\"\n[{RUNTIMES}.runtimes.crun]\n"
    );
    let root = system(&[(file, &before)]);
    let path = root.path().join(file);
    tfgpu(root.path(), "install").ok();
    write(&path, read(&path).replace("= \"crun\"", "= \"tfgpu\""));
    tfgpu(root.path(), "uninstall").ok();
    assert_eq!(read(&path), before);
}

/// A node of k3s or RKE2, as far as its containerd's files go.
struct RancherNode {
    root: tempfile::TempDir,
    folder: String,
    /// What its built-in template gives.
    base: String,
}

impl RancherNode {
    fn new(name: &str, version: u8, has_drop_ins: bool) -> Self {
        let folder = format!("var/lib/rancher/{name}/agent/etc/containerd");
        let mut base = format!("version = {version}\n");
        if has_drop_ins {
            base += "imports = ['config-v3.toml.d/*.toml']\n";
        }
        let runtimes = match version {
            2 => "plugins.'io.containerd.grpc.v1.cri'.containerd",
            _ => RUNTIMES,
        };
        base += &format!(
            "[{runtimes}.runtimes.runc]\nruntime_type = 'io.containerd.runc.v2'\n\
             [{runtimes}.runtimes.runc.options]\nSystemdCgroup = true\n"
        );
        let root = system(&[(&format!("{folder}/config.toml"), &base)]);
        Self { root, folder, base }
    }

    fn file(&self, name: &str) -> std::path::PathBuf {
        self.root.path().join(&self.folder).join(name)
    }

    /// Writes `config.toml` afresh from the first template that there is, as its start does.
    fn restart(&self) {
        let templates = ["config-v3.toml.tmpl", "config.toml.tmpl"].map(|name| self.file(name));
        let text = match templates.iter().find(|template| template.exists()) {
            Some(template) => read(template).replace(r#"{{ template "base" . }}"#, &self.base),
            None => self.base.clone(),
        };
        write(self.file("config.toml"), text);
    }
}

const RANCHER_NODES: [(&str, u8, bool, &str); 4] = [
    ("k3s", 3, true, "config-v3.toml.d/50-tfgpu.toml"),
    ("rke2", 3, true, "config-v3.toml.d/50-tfgpu.toml"),
    ("k3s", 3, false, "config-v3.toml.tmpl"),
    ("rke2", 2, false, "config.toml.tmpl"),
];

#[test]
fn k3s_and_rke2_get_a_file_that_outlasts_their_restart() {
    for (name, version, has_drop_ins, expected) in RANCHER_NODES {
        let node = RancherNode::new(name, version, has_drop_ins);
        let root = node.root.path();
        let before = contents(root);
        assert_has(
            &tfgpu(root, "install").ok(),
            &format!("systemctl try-restart '{name}"),
        );
        assert_has(
            &read(node.file(expected)),
            "tfgpu-runtime\"\nSystemdCgroup = true",
        );
        node.restart();
        assert_eq!(tfgpu(root, "install").ok(), "Nothing to change.\n");

        // The generated file still has the runtime here, and that must not pass for the admin's own.
        tfgpu(root, "uninstall").ok();
        tfgpu(root, "install").ok();
        assert!(node.file(expected).exists());
        tfgpu(root, "uninstall").ok();
        node.restart();
        assert_eq!(contents(root), before);
    }
}

#[test]
fn an_admins_template_is_extended_and_keeps_later_changes() {
    let node = RancherNode::new("k3s", 3, false);
    let template = node.file("config.toml.tmpl");
    let own = "{{ template \"base\" . }}\n[debug]\nlevel = 'warn'";
    write(&template, own);
    tfgpu(node.root.path(), "install").ok();
    assert!(!node.file("config-v3.toml.tmpl").exists());
    write(
        &template,
        read(&template) + "\n[later]\ndefault_runtime_name = 'tfgpu'\n",
    );
    tfgpu(node.root.path(), "uninstall").ok();
    assert_eq!(read(&template), format!("{own}\n[later]\n"));
}

#[test]
fn a_k3s_that_has_never_run_is_refused() {
    let said = tfgpu(system(&[]).path(), "install k3s").exits(exit::HOST_FAULT);
    assert_has(&said, "start k3s once");
}

#[test]
#[ignore = "needs containerd"]
fn containerd_reads_what_k3s_and_rke2_are_given() {
    for (name, version, has_drop_ins, _) in RANCHER_NODES {
        let node = RancherNode::new(name, version, has_drop_ins);
        tfgpu(node.root.path(), "install").ok();
        node.restart();
        let package = if version == 2 {
            "docker"
        } else {
            "containerd2"
        };
        let dump = std::process::Command::new(tool(&format!("{package}/usr/bin/containerd")))
            .arg("--config")
            .arg(node.file("config.toml"))
            .words("config dump")
            .ok();
        assert_has(&dump, "/usr/bin/tfgpu-runtime");
        assert_eq!(dump.matches("SystemdCgroup = true").count(), 2, "{dump}");
    }
}
