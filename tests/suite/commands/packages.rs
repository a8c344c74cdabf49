//! From a package, or `cargo install`, to a working host.

use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::packages::{self, package};
use crate::support::*;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

fn built(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

fn engine_settings() -> String {
    command("sh -c")
        .arg("find /etc/containers /etc/docker -type f | sort | xargs tail")
        .ok()
}

/// The paths in a package's listing, without its directories and what each distribution has its own way.
fn files_in(listing: &str) -> BTreeSet<String> {
    listing
        .lines()
        .filter(|path| !Path::new(path).is_dir())
        .filter(|path| {
            !["/zsh/", "/LICENSE", "/copyright", "/changelog"]
                .iter()
                .any(|own| path.contains(own))
        })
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
    packages::build();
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
        assert_eq!(
            command("dpkg-query -Wf ${Version} tfgpu").ok(),
            env!("CARGO_PKG_VERSION")
        );
        let installed = files_in(&command("dpkg -L tfgpu").ok());
        assert_eq!(
            installed,
            files_in(&command("rpm -qpl").arg(package("rpm")).ok())
        );
        assert!(installed.contains("/usr/share/man/man1/tfgpu-run.1.gz"));
        std::fs::copy(host.config_path(), "/etc/tfgpu/config.toml").unwrap();
        let quarter = "--annotation tfgpu.fraction=0.25";
        assert_has(
            &podman.shell(quarter, "true").run().fails(),
            "run tfgpu install podman",
        );

        command("tfgpu install").ok();
        let checks = command("tfgpu doctor").ok();
        assert_has(&checks, " podman       4.");
        assert_has(&checks, "uses /usr/bin/tfgpu");
        let docker = Docker::as_configured("");
        let share = "echo $TFGPU_MEMORY_MIB";
        assert_eq!(docker.shell(quarter, share).ok(), "20270\n");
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

        // Docker has run, so its containers may remember the name.
        let before = before.replace(
            "{\"mtu\":1450}",
            "{\n  \"mtu\": 1450,\n  \"runtimes\": {\n    \"tfgpu\": {\n      \"path\": \"runc\"\n    }\n  }\n}\n",
        );
        command("tfgpu uninstall").ok();
        assert_eq!(engine_settings(), before);
        command("tfgpu install").ok();
        command("dpkg --path-include=* -i").arg(package("deb")).ok();
        assert_ne!(engine_settings(), before, "an upgrade keeps the wiring");
        command("dpkg -r tfgpu").ok();
        assert_eq!(engine_settings(), before);
    });
}

/// That of RHEL 9 and Amazon Linux 2023.
const OLDEST_GLIBC: u32 = 34;

#[test]
#[ignore = "needs root, rpm and glibc 2.34"]
fn the_rpm_installs_and_runs_on_glibc_2_34() {
    packages::build();
    isolated(|| {
        let needs = command("rpm -qpR").arg(package("rpm")).ok();
        let minors = needs.split("(GLIBC_2.").skip(1).map(|rest| {
            let minor = rest.split([')', '.']).next().unwrap();
            minor.parse::<u32>().unwrap()
        });
        assert!(minors.max().unwrap() <= OLDEST_GLIBC, "{needs}");

        write("/etc/docker/daemon.json", "{}");
        let before = engine_settings();
        // This machine's own libraries are not in rpm's database.
        command("rpm -i --nodeps").arg(package("rpm")).ok();
        let glibc = tool(&format!(
            "glibc234/{}-conda-linux-gnu/sysroot/lib64",
            std::env::consts::ARCH
        ));
        let on_old_glibc = |words: &str| {
            command("sh -c")
                .arg(format!(
                    "LD_BIND_NOW=1 exec $0/ld-linux*.so.? --library-path $0:$1 {words}"
                ))
                .args([&glibc, &tool("glibc234/lib")])
                .ok()
        };
        assert_has(&on_old_glibc("/usr/bin/tfgpu demo"), "$ tfgpu status");
        assert_has(
            &on_old_glibc("/usr/bin/tfgpu-runtime --version"),
            "runc version",
        );

        command("tfgpu install").ok();
        command("rpm -U --force --nodeps").arg(package("rpm")).ok();
        assert_ne!(engine_settings(), before, "an upgrade keeps the wiring");
        command("rpm -e tfgpu").ok();
        assert_eq!(engine_settings(), before);
    });
}

/// Only the dependencies are reused, because cargo would take a build of another copy for this one's.
fn cargo_install(folder: &Path, words: &str) {
    cargo(&repo(""), "clean --package tfgpu").ok();
    cargo(folder, &format!("install --debug {words}")).ok();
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
    cargo_install(
        folder.path(),
        &format!("--root from-git --git file://{}", source.display()),
    );
    cargo(&source, "package --no-verify").ok();
    let name = format!("tfgpu-{}", env!("CARGO_PKG_VERSION"));
    command("tar -xf")
        .arg(built(&format!("cargo-install/package/{name}.crate")))
        .current_dir(at(""))
        .ok();
    cargo_install(folder.path(), &format!("--root from-crate --path {name}"));
    let commit = command("git rev-parse --short HEAD")
        .current_dir(&source)
        .ok();
    command("rm -r source").arg(&name).current_dir(at("")).ok();

    let plain = format!("tfgpu {}", env!("CARGO_PKG_VERSION"));
    let with_commit = format!("{plain} ({})", commit.trim());
    for (root, version) in [(at("from-git"), with_commit), (at("from-crate"), plain)] {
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
        let mut installed = Command::new(root.join("usr/local/bin/tfgpu"));
        assert_eq!(installed.arg("--version").ok().trim(), version);
    }
}
