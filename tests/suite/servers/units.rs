//! The package's own units.

use super::server;
use crate::support::engines::*;
use crate::support::*;

#[test]
#[ignore = "needs root, systemd and Docker"]
fn a_hung_nvidia_smi_only_delays_the_engines() {
    packages::build();
    isolated_on("v2", || {
        let (_host, booted) = server(1);
        let after = booted.property("tfgpu-nodes", "After");
        assert_has(&after, "nvidia-persistenced.service");
        assert_has(&after, "nvidia-fabricmanager.service");

        // The unit's own timeout is shortened, so that the test need not wait for it.
        let unit = "/usr/lib/systemd/system/tfgpu-nodes.service";
        write(
            unit,
            read(unit).replace("TimeoutStartSec=90s", "TimeoutStartSec=1s"),
        );
        write_program(
            "/usr/bin/nvidia-smi",
            "#!/bin/sh\ntrap '' TERM\nexec sleep inf",
        );
        booted.run("systemctl enable docker").ok();
        let booted = booted.reboot();
        assert_eq!(booted.property("tfgpu-nodes", "Result"), "timeout");
        for engine in ["docker", "containerd"] {
            assert_eq!(booted.property(engine, "ActiveState"), "active");
        }
    });
}

#[test]
#[ignore = "needs root, systemd and Docker"]
fn the_timers_work_on_a_host_with_no_node_exporter_and_no_web_server() {
    packages::build();
    isolated_on("v2", || {
        let (_host, booted) = server(1);
        command("rm -rf /var/lib/prometheus").ok();
        booted
            .run("systemctl enable --now tfgpu-metrics.timer")
            .ok();
        let file = "/var/lib/prometheus/node-exporter/tfgpu.prom";
        until("it has written", || std::fs::exists(file).unwrap());
        assert_has(&read(file), "# TYPE tfgpu_");

        command("rm -rf /var/www").ok();
        booted.run("systemctl start tfgpu-monitor").ok();
        until("there is a history", || {
            booted.run("tfgpu history").status.success()
        });
        booted.run("systemctl enable --now tfgpu-report.timer").ok();
        let page = "/var/www/html/tfgpu/index.html";
        until("it has written", || std::fs::exists(page).unwrap());
        assert_has(&read(page), "Free now");
        booted.assert_no_unit_has_failed();
    });
}
