//! A lab's server before tfgpu is installed, with a real systemd, apt, sudo, Podman and Docker.

use super::driver::{TRIPLET, compile, stand_in};
use super::engines::*;
use super::manual::{Block, assert_shows};
use super::packages::package;
use super::systemd::{self, Booted};
use super::*;
use std::fs;

pub const ADMIN: &str = "admin";
pub const RESEARCHER: &str = "alice";
pub const COLLEAGUE: &str = "bob";

/// The name of the image in the guide for researchers.
pub const GUIDES_IMAGE: &str = "docker.io/pytorch/pytorch";
const IMAGE_TAR: &str = "/opt/image.tar";
const CONFIG: &str = "/etc/tfgpu/config.toml";
/// A command that is meant to fail ends with this comment and its exit code.
const EXIT_COMMENT: &str = "# exits with code ";

/// Stands in for `python train.py`. It allocates 5000 MiB through CUDA, and then trains for a moment. With
/// an argument for `train.py`, it trains until it is stopped.
const PYTHON: &str = r#"#!/bin/sh
[ -e "$1" ] || exit 2
[ $# = 1 ] || exec client gpu=0 take=5000 hold
client gpu=0 take=5000 'sleep 3' | grep '5000: granted'
"#;

pub struct Lab {
    pub booted: Booted,
    /// It holds the simulated driver's files, so it is dropped after the system that uses them.
    pub host: Host,
    /// The settings that lead tfgpu to the simulated driver. Every config file starts with them.
    simulation: String,
}

impl Lab {
    pub fn new() -> Self {
        Self::with_gpus(2)
    }

    pub fn with_gpus(gpus: u32) -> Self {
        systemd::move_temporary_files();
        let host = Host::with_cuda(gpus);
        install_driver(&host);
        install_engines();
        add_people();
        let booted = Booted::new();
        write(
            "/etc/systemd/system/nvidia-persistenced.service",
            "[Service]\nExecStart=sleep inf\n[Install]\nWantedBy=multi-user.target\n",
        );
        let simulation = format!(
            "driver_root = {:?}\nmonitor.interval = '200ms'\n",
            host.path("driver")
        );
        write(CONFIG, &simulation);
        let lab = Self {
            booted,
            host,
            simulation,
        };
        lab.booted.run("systemctl enable --now docker").ok();
        lab.admit_users();
        for engine in ["podman", "docker"] {
            let import = format!("{engine} import {IMAGE_TAR} {GUIDES_IMAGE}");
            lab.shell(RESEARCHER, &import).ok();
        }
        lab
    }

    pub fn reboot(self) -> Self {
        let lab = Self {
            booted: self.booted.reboot(),
            ..self
        };
        lab.admit_users();
        lab
    }

    fn admit_users(&self) {
        // A rootless container may mount `/proc` only if one is wholly visible, and `boot` covers part of it.
        self.booted
            .run("mount --mkdir -t proc proc /root/proc")
            .ok();
        for name in [ADMIN, RESEARCHER, COLLEAGUE] {
            let uid = add_user(name).uid;
            self.booted
                .run(&format!("install -d -m 700 -o {name} /run/user/{uid}"))
                .ok();
        }
    }

    /// Runs a script in the user's home directory. Its variables last until their next script, as in
    /// one terminal.
    pub fn shell(&self, name: &str, script: &str) -> Outcome {
        let user = add_user(name);
        let (home, uid) = (user.dir.display(), user.uid);
        self.booted
            .command(&format!(
                "setpriv --reuid {name} --regid {name} --init-groups \
                 env HOME={home} USER={name} XDG_RUNTIME_DIR=/run/user/{uid} bash -ec"
            ))
            .arg(format!(
                "cd; touch .variables; . ./.variables\n{script}\nset | sed -n '/^[a-z]*=/p' >~/.variables"
            ))
            .run()
    }

    /// Does what the blocks say, in order. A `text` block shows part of the last command's output.
    pub fn follow(&self, user: &str, blocks: &[Block]) {
        let mut output = String::new();
        for block in blocks {
            println!("{}", block.text);
            match block.language.as_str() {
                "sh" => output = self.type_in(user, &block.text),
                "text" => assert_shows(&output, &block.text),
                "toml" => write(CONFIG, self.simulation.clone() + &block.text),
                other => panic!("a reader would not know what to do with {other}"),
            }
        }
    }

    fn type_in(&self, user: &str, commands: &str) -> String {
        let code = match commands.split_once(EXIT_COMMENT) {
            Some((_, code)) => code.trim().parse().unwrap(),
            None => exit::DONE,
        };
        let output = self.shell(user, commands).exits(code);
        println!("{output}");
        self.read_on();
        output
    }

    /// A person takes longer between two commands than the jobs take to allocate, and than the monitor
    /// takes to notice.
    pub fn read_on(&self) {
        if self.booted.property("tfgpu-monitor", "ActiveState") != "active" {
            return;
        }
        until("every job has allocated", || {
            let status = json(&self.booted.run("tfgpu status --json").ok());
            let mut leases = items(&status["leases"]).iter();
            leases.all(|lease| lease["gpus"][0]["used_bytes"].as_u64() >= Some(5000 * MIB))
        });
        let watchlist = || self.booted.run("cat /run/tfgpu/monitor/watchlist").stdout;
        for _ in 0..2 {
            let before = watchlist();
            until("the monitor takes a sample", || watchlist() != before);
        }
    }
}

/// Puts the simulated driver where a job on the host finds it, with a CUDA runtime for the self-test.
fn install_driver(host: &Host) {
    let folder = &host.nvml_folder;
    write("/etc/ld.so.conf.d/nvidia.conf", folder.to_str().unwrap());
    fs::copy(
        stand_in("cudart.c", "libcudart.so.12"),
        format!("/usr/lib/{TRIPLET}/libcudart.so.12"),
    )
    .unwrap();
    command("ldconfig").ok();
    // A simulated host's own nvidia-smi would not count the memory of the jobs that are running.
    for smi in [
        host.path("driver/usr/bin/nvidia-smi"),
        "/usr/bin/nvidia-smi".into(),
    ] {
        fs::copy(compile("stand-in/smi.c", ""), smi).unwrap();
    }
    // The kernel module would count every user's memory.
    command("install -m 666 /dev/null")
        .arg(folder.join("cuda.use"))
        .ok();
}

fn install_engines() {
    systemd::install_tool("docker");
    write(
        "/etc/docker/daemon.json",
        r#"{"bridge": "none", "iptables": false, "ip-forward": false}"#,
    );
    Podman::set_default_runtime("runc");
    write_program(rootfs("rootfs").join("bin/python"), PYTHON);
    fs::copy(image_tar(), IMAGE_TAR).unwrap();
}

/// The admin has sudo and the built package. The others have their scripts.
fn add_people() {
    command("groupadd -f docker").ok();
    for name in [ADMIN, RESEARCHER, COLLEAGUE] {
        // The booted system cannot see the directory in which `add_user` would put their home.
        command("useradd --create-home --groups docker --base-dir")
            .arg(tempfile::env::temp_dir())
            .arg(name)
            .ok();
    }
    let packages = add_user(ADMIN).dir.join("target/packages");
    command("install -D -m 644 -t")
        .args([packages, package("deb")])
        .ok();
    write("/etc/sudoers.d/admin", "admin ALL=(ALL) NOPASSWD: ALL\n");
    // The config file is there before the package, and nobody can answer dpkg's question about it.
    write("/etc/dpkg/dpkg.cfg.d/keep", "force-confold\n");

    write_program("/usr/bin/python", PYTHON);
    fs::copy(cap::client(), "/usr/bin/client").unwrap();
    for name in [RESEARCHER, COLLEAGUE] {
        for script in ["train.py", "plot.py"] {
            write(add_user(name).dir.join(script), "");
        }
    }
}
