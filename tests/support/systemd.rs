//! A real systemd, for a test under `isolated_on("v2")`.

use super::{Background, Outcome, Run, command, read, repo, tool, until};
use std::process::Command;

pub struct Booted(Background);

/// The booted system has a `/tmp` of its own, so the simulated host must be elsewhere.
pub fn move_temporary_files() {
    command("mount --mkdir -t tmpfs -o mode=755 none /opt/test").ok();
    tempfile::env::override_temp_dir("/opt/test".as_ref()).unwrap();
}

/// Installs the programs and units of a Debian package that `.ci/install` has unpacked.
pub fn install_tool(name: &str) {
    for folder in ["bin", "sbin", "lib"] {
        let source = tool(name).join("usr").join(folder);
        if source.exists() {
            command("cp -r --remove-destination")
                .arg(source)
                .arg("/usr")
                .ok();
        }
    }
}

impl Booted {
    pub fn new() -> Self {
        let mut booted = Self(Command::new(repo("tests/support/boot")).start(""));
        until("systemd is up", || {
            assert!(booted.0.is_running(), "{:?}", booted.0.said());
            booted.has_systemd()
                && ["running\n", "degraded\n"]
                    .contains(&&*booted.run("systemctl is-system-running").stdout)
        });
        booted
    }

    /// Cuts the power, and boots again.
    pub fn reboot(self) -> Self {
        let systemd = format!("/proc/{}", self.first_pid());
        drop(self);
        until("all has ended", || !std::fs::exists(&systemd).unwrap());
        Self::new()
    }

    /// Has systemd stop everything in its usual way, and boots again.
    pub fn shut_down_and_boot(mut self) -> Self {
        self.run("systemctl halt --no-block");
        until("all has ended", || !self.0.is_running());
        Self::new()
    }

    fn first_pid(&self) -> String {
        read(format!("/proc/{0}/task/{0}/children", self.0.pid()))
            .trim()
            .to_owned()
    }

    fn has_systemd(&self) -> bool {
        let name = std::fs::read_to_string(format!("/proc/{}/comm", self.first_pid()));
        name.is_ok_and(|name| name == "systemd\n")
    }

    pub fn command(&self, words: &str) -> Command {
        let mut nsenter = command("nsenter --mount --uts --ipc --pid --cgroup --target");
        nsenter
            .arg(self.first_pid())
            .words(words)
            .env_remove("TMPDIR")
            .env("HOME", "/root")
            .env("PATH", "/usr/sbin:/usr/bin");
        nsenter
    }

    pub fn run(&self, words: &str) -> Outcome {
        self.command(words).run()
    }

    pub fn property(&self, unit: &str, name: &str) -> String {
        self.run(&format!("systemctl show --value -p {name} {unit}"))
            .ok()
            .trim()
            .to_owned()
    }

    #[track_caller]
    pub fn assert_no_unit_has_failed(&self) {
        let failed = self.run("systemctl --failed --no-legend").ok();
        assert_eq!(failed, "", "{}", self.run("journalctl -n 60").stdout);
    }
}
