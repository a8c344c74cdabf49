//! From a package, or `cargo install`, to a working host.

use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::*;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

fn built(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

fn package(extension: &str) -> PathBuf {
    let files = std::fs::read_dir(built("packages"))
        .unwrap()
        .map(|file| file.unwrap().path());
    files
        .into_iter()
        .find(|path| path.extension().unwrap() == extension)
        .unwrap()
}

fn engine_settings() -> String {
    command("sh -c")
        .arg("find /etc/containers /etc/docker -type f | sort | xargs tail")
        .ok()
}

/// The paths in a package's listing, without its directories.
fn files_in(listing: &str) -> BTreeSet<String> {
    listing
        .lines()
        .filter(|path| !Path::new(path).is_dir())
        .map(Into::into)
        .collect()
}

fn cargo(folder: &Path, words: &str) -> Command {
    let mut cargo = command(env!("CARGO"));
    cargo
        .words(words)
        .words("--locked --target-dir")
        .arg(built("cargo-install"))
        .current_dir(folder);
    cargo
}

#[test]
#[ignore = "needs root, Podman, Docker, lintian and rpm"]
fn the_deb_gives_a_working_host_and_leaves_none_of_itself() {
    if !is_isolated() {
        drop(std::fs::remove_dir_all(built("packages")));
        Command::new(repo("packaging/build"))
            .arg(built("packages"))
            .ok();
    }
    isolated(|| {
        command("lintian --allow-root --fail-on error")
            .arg(package("deb"))
            .ok();
        let host = Host::new(1);
        write("/etc/docker/daemon.json", "{\"mtu\":1450}");
        let mut podman = Podman::new(4, "crun");
        podman.flags.clear();
        let before = engine_settings();

        command("dpkg --path-include=* -i").arg(package("deb")).ok();
        let installed = files_in(&command("dpkg -L tfgpu").ok());
        assert_eq!(
            installed,
            files_in(&command("rpm -qpl").arg(package("rpm")).ok())
        );
        assert!(installed.contains("/usr/share/man/man1/tfgpu-run.1.gz"));
        // RHEL 9 has glibc 2.34.
        let needs = command("rpm -qpR").arg(package("rpm")).ok();
        assert_has(&needs, "glibc >= 2.34\n");
        std::fs::copy(host.config_path(), "/etc/tfgpu/config.toml").unwrap();
        let quarter = "--annotation tfgpu.fraction=0.25";
        assert_has(
            &podman.shell(quarter, "true").run().fails(),
            "run tfgpu install podman",
        );

        command("tfgpu install").ok();
        assert_has(&command("tfgpu doctor").ok(), "ok   podman       4.");
        let docker = Docker::as_configured("");
        let share = "echo $TFGPU_MEMORY_MIB";
        assert_eq!(
            docker
                .shell(&format!("--runtime tfgpu {quarter}"), share)
                .ok(),
            "20270\n"
        );
        let mut rootless = Podman::of_user(4, "crun", Some("ann"));
        rootless.flags.clear();
        for podman in [&podman, &rootless] {
            assert_eq!(podman.shell(quarter, share).ok(), "20270\n");
        }
        podman.detached("train", quarter).ok();
        podman.command("restart train").ok();
        assert_eq!(host.leases()[0]["name"], "train");
        podman.command("rm -f train").ok();
        write(
            scratch("build/Containerfile"),
            format!("FROM {IMAGE}\nRUN true"),
        );
        podman
            .command("build --network none")
            .arg(scratch("build"))
            .ok();

        command("tfgpu uninstall").ok();
        assert_eq!(engine_settings(), before);
        command("tfgpu install").ok();
        command("dpkg --path-include=* -i").arg(package("deb")).ok();
        assert_ne!(engine_settings(), before, "an upgrade keeps the wiring");
        command("dpkg -r tfgpu").ok();
        assert_eq!(engine_settings(), before);
    });
}

#[test]
#[ignore = "builds the crate twice"]
fn cargo_install_gives_programs_that_need_no_checkout() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("source");
    let at = |name: &str| folder.path().join(name);
    std::fs::create_dir(&source).unwrap();
    let copy = "git -C \"$0\" ls-files -co --exclude-standard | tar -C \"$0\" -cT - | tar -x && git init -q && git add -A && \
                git -c user.name=test -c user.email=test@localhost commit -qm test";
    command("sh -c")
        .arg(copy)
        .arg(repo(""))
        .current_dir(&source)
        .ok();
    cargo(
        folder.path(),
        &format!(
            "install --debug --root from-git --git file://{}",
            source.display()
        ),
    )
    .ok();
    cargo(&source, "package --no-verify").ok();
    let name = format!("tfgpu-{}", env!("CARGO_PKG_VERSION"));
    command("tar -xf")
        .arg(built(&format!("cargo-install/package/{name}.crate")))
        .current_dir(at(""))
        .ok();
    cargo(
        folder.path(),
        &format!("install --debug --root from-crate --path {name}"),
    )
    .ok();
    command("rm -r source").arg(&name).current_dir(at("")).ok();

    for root in ["from-git", "from-crate"].map(at) {
        let tfgpu = |words: &str| {
            command(root.join("bin/tfgpu").to_str().unwrap())
                .words(words)
                .current_dir(&root)
                .ok()
        };
        assert_has(&tfgpu("demo"), "$ tfgpu status");
        tfgpu("install podman docker --root .");
        assert_has(
            &read(root.join("usr/share/tfgpu/hooks.d/tfgpu.json")),
            "\"/usr/local/bin/tfgpu\"",
        );
        assert_has(
            &read(root.join("etc/docker/daemon.json")),
            "\"/usr/local/bin/tfgpu-runtime\"",
        );
        Command::new(root.join("usr/local/bin/tfgpu"))
            .arg("--version")
            .ok();
    }
}
