//! `tfgpu install` on unusual hosts, and its wrapper for Podman.

use super::install::{contents, system, tfgpu};
use crate::support::engines::*;
use crate::support::*;
use std::process::Command;

const SNAP_DOCKER: (&str, &str) = ("var/snap/docker/current/config/daemon.json", "{}");
const MICROK8S: (&str, &str) = (
    "var/snap/microk8s/current/args/containerd-template.toml",
    "version = 2",
);
const QUARTER: &str = "--annotation tfgpu.fraction=0.25";

#[test]
fn the_docker_snap_gets_advice_and_no_file_that_it_would_not_read() {
    let advice = "replace it with your distribution's";
    let root = system(&[SNAP_DOCKER]);
    let before = contents(root.path());
    for words in ["install", "install docker"] {
        assert_has(&tfgpu(root.path(), words).exits(exit::HOST_FAULT), advice);
    }
    assert_eq!(contents(root.path()), before);

    write_program(root.path().join("usr/bin/podman"), "#!/bin/sh");
    assert_has(&tfgpu(root.path(), "install").exits(exit::DONE), advice);
}

#[test]
fn microk8s_gets_the_programs_and_advice_until_it_is_followed() {
    let root = system(&[MICROK8S]);
    command("rm -r").arg(root.path().join("usr/bin")).ok();
    let binary = r#"options.BinaryName = "/usr/local/bin/tfgpu-runtime""#;
    assert_has(&tfgpu(root.path(), "install").exits(exit::DONE), binary);
    assert!(
        root.path()
            .join("usr/local/lib/tmpfiles.d/tfgpu.conf")
            .exists()
    );

    let table = "[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.tfgpu]";
    let template = format!("version = 2\n{table}\npod_annotations = ['tfgpu.*']\n{binary}");
    write(root.path().join(MICROK8S.0), template);
    assert_eq!(
        tfgpu(root.path(), "install").exits(exit::DONE),
        "Nothing to change.\n"
    );
    assert_has(
        &tfgpu(root.path(), "install containerd").exits(exit::HOST_FAULT),
        "comes from a snap",
    );
}

#[test]
fn the_wrapper_is_refused_where_podman_would_not_use_it() {
    for (file, text, why) in [
        (
            "containers.conf",
            "engine.runtime = 'kata'",
            "default runtime is kata",
        ),
        (
            "containers.conf.d/zz.conf",
            "engine.runtimes.crun = ['/x']",
            "sorts earlier",
        ),
        ("containers.conf", "", "neither crun nor runc"),
    ] {
        let root = system(&[(&format!("etc/containers/{file}"), text)]);
        assert_has(
            &tfgpu(root.path(), "install podman --wrapper").exits(exit::HOST_FAULT),
            why,
        );
    }
}

const DROP_IN: &str = "etc/containers/containers.conf.d/99-tfgpu.conf";

#[test]
fn podman_6_reads_only_the_nearest_main_file_and_every_directorys_drop_ins_by_name() {
    let root = system(&[
        (
            "usr/share/containers/containers.conf",
            "engine.runtime = 'kata'",
        ),
        ("etc/containers/containers.conf", ""),
        (
            "usr/share/containers/containers.conf.d/20.conf",
            "engine.runtimes.crun = ['/opt/last']",
        ),
        (
            "etc/containers/containers.conf.d/10.conf",
            "engine.runtimes.crun = ['/opt/first']",
        ),
        (
            "usr/share/containers/containers.conf.d/zz.conf",
            "engine.runtimes.crun = []",
        ),
        (
            "etc/containers/containers.conf.d/zz.conf",
            "# This hides the vendor's file.",
        ),
        (
            "etc/containers/containers.rootful.conf.d/30.conf",
            "engine.hooks_dir = ['/opt/roots']",
        ),
    ]);
    for program in ["opt/first", "opt/last"] {
        write_program(root.path().join(program), "#!/bin/sh");
    }
    tfgpu(root.path(), "install podman --wrapper").ok();
    let drop_in = read(root.path().join(DROP_IN));
    assert_has(
        &drop_in,
        r#"crun = ["/etc/tfgpu/wrapped/opt/last", "/opt/last"]"#,
    );
    assert_has(
        &drop_in,
        r#"hooks_dir = ["/usr/share/tfgpu/hooks.d", { append = true }]"#,
    );

    let later = "etc/containers/containers.rootless.conf.d/zzz.conf";
    write(
        root.path().join(later),
        "engine.hooks_dir = [{append = false}]",
    );
    assert_has(&tfgpu(root.path(), "install podman").fails(), later);
}

/// Podman 5 appends as 6 does, and stands in for it here.
#[test]
#[ignore = "needs root and Podman"]
fn what_a_podman_6_is_given_adds_the_hook_to_the_earlier_directories() {
    isolated(|| {
        let host = Host::installed(1);
        let mut podman = Podman::new(5, "runc");
        podman.flags.clear();
        write_program(
            "/usr/local/bin/podman",
            "#!/bin/sh\necho podman version 6.0.0",
        );
        host.tfgpu("install podman").ok();
        assert_has(&read(format!("/{DROP_IN}")), "append = true");
        let run = |flags: &str| {
            podman
                .shell(flags, "env")
                .env("CONTAINERS_CONF_OVERRIDE", format!("/{DROP_IN}"))
                .run()
        };
        assert_has(&run(QUARTER).ok(), "TFGPU_MEMORY_MIB=20270");
    });
}

/// Podman with no flag of the test's, so that only its files choose its hooks and its runtime.
fn podman(user: &str, words: &str) -> Command {
    let mut command = match user {
        "root" => Command::new("podman"),
        user => as_user(&add_user(user), "podman"),
    };
    command.words(words);
    command
}

fn host_with_podman_on_crun() -> Host {
    let host = Host::installed(2);
    host.open_ledger_to_all();
    Podman::new(4, "crun");
    Podman::of_user(4, "crun", Some("ann"));
    Podman::set_default_runtime("crun");
    host
}

#[test]
#[ignore = "needs root and Podman"]
fn after_install_podman_update_keeps_the_gpu_and_exec_has_its_env() {
    isolated(|| {
        let host = host_with_podman_on_crun();
        let doctor = || host.tfgpu("doctor").run().stdout;
        // That runtime is not wrapped, so Podman gets the hook alone.
        Podman::set_default_runtime("/usr/bin/crun");
        assert_has(
            &host.tfgpu("install podman").run().exits(exit::DONE),
            "does not wrap",
        );
        Podman::set_default_runtime("crun");
        assert_has(&doctor(), "-> tfgpu install podman --wrapper");
        let run = format!("run -d --stop-timeout 0 --cap-add MKNOD --name gpu {QUARTER} {IMAGE}");
        podman("ann", &run).ok();

        host.tfgpu("install podman").ok();
        assert_has(
            &host.tfgpu("install podman --wrapper").ok(),
            "Nothing to change.\n",
        );
        assert_has(&doctor(), "ok   podman");
        podman("root", &run).ok();
        assert_eq!(host.leases().len(), 2);
        assert_eq!(
            command("ls /run/crun").ok(),
            podman("root", "inspect -f {{.Id}} gpu").ok()
        );

        podman("root", "update --cpu-shares 512 gpu").ok();
        let probe = podman("root", "exec gpu sh -c")
            .arg(device_probe(&host))
            .ok();
        assert_reaches_only(&host, &probe, 1);
        // Ann's container is older than the wrapper.
        for user in ["root", "ann"] {
            assert_has(&podman(user, "exec gpu env").ok(), "TFGPU_MEMORY_MIB=20270");
        }

        assert_has(
            &host.tfgpu("uninstall").run().fails(),
            "2 running containers",
        );
        host.tfgpu("uninstall --force").ok();
        for user in ["root", "ann"] {
            podman(user, "rm -f gpu").ok();
        }
        // No wrapper has seen root's go, so its lease has ended with its process.
        assert!(host.leases().is_empty());
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn after_install_podman_heeds_unannotated() {
    isolated(|| {
        let host = host_with_podman_on_crun();
        host.configure("unannotated = 'refuse'");
        host.tfgpu("install podman").ok();
        let node = host.path("driver/dev/nvidia0");
        for user in ["root", "ann"] {
            let run = |flags: &str| podman(user, &format!("run --rm {flags} {IMAGE} true")).run();
            let device = format!("--device {}:/dev/nvidia0", node.display());
            assert_has(&run(&device).fails(), "add --annotation tfgpu.fraction");
            run("").ok();
        }
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn a_host_whose_usr_is_read_only_gets_its_files_elsewhere() {
    isolated(|| {
        let host = Host::new(1);
        write("/etc/tfgpu/config.toml", read(host.config_path()));
        Podman::new(4, "runc");
        for (also_read_only, programs) in [("/usr", "/opt/bin"), ("/opt", "/var/lib/tfgpu/bin")] {
            command("rm -rf /opt/bin").ok();
            command("mount -o remount,bind,ro").arg(also_read_only).ok();
            let listing = || command("find /etc -type f").ok().lines().count();
            let before = listing();

            host.tfgpu("install podman cri-o").ok();
            assert_has(
                &read("/etc/systemd/system/tfgpu-nodes.service"),
                &format!("{programs}/tfgpu prepare"),
            );
            assert_has(&read("/etc/tmpfiles.d/tfgpu.conf"), "/run/tfgpu");
            let mut run = podman("root", &format!("run --rm {QUARTER} {IMAGE} env"));
            assert_has(&run.ok(), "TFGPU_MEMORY_MIB=20270");
            assert_has(&host.tfgpu("doctor").ok(), "ok   hooks");

            host.tfgpu("uninstall").ok();
            assert_eq!(listing(), before);
        }
    });
}
