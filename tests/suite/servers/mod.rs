//! Whole servers under a real systemd: the package, its units, reboots, and pods.

mod defaults;
mod jobs;
mod logins;
mod pods;
mod reboots;
mod services;
mod units;

use crate::support::packages::package;
use crate::support::systemd::{self, Booted};
use crate::support::*;

/// A booted server with the deb and Docker installed. No engine is running yet.
fn server(gpus: u32) -> (Host, Booted) {
    systemd::move_temporary_files();
    let host = Host::new(gpus);
    host.use_default("state_dir");
    host.use_default("cgroup_root");
    systemd::install_tool("docker");
    command("groupadd -f docker").ok();
    write(
        "/etc/docker/daemon.json",
        r#"{"bridge": "none", "iptables": false, "ip-forward": false}"#,
    );
    // The checkout may be in a directory that the booted system cannot see.
    std::fs::copy(package("deb"), "/opt/tfgpu.deb").unwrap();
    let booted = Booted::new();
    // The package starts the monitor, which must find the simulated driver.
    write("/etc/tfgpu/config.toml", read(host.config_path()));
    booted.run("dpkg --force-confold -i /opt/tfgpu.deb").ok();
    (host, booted)
}
