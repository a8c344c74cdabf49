//! The monitor's unit, under a real systemd.

use crate::support::engines::*;
use crate::support::systemd::{self, Booted};
use crate::support::*;

fn reason_of(booted: &Booted, name: &str) -> Option<String> {
    let history = json(&booted.run("tfgpu history --json").ok());
    let item = items(&history).iter().find(|item| item["name"] == name)?;
    Some(item["reason"].as_str()?.to_owned())
}

#[test]
#[ignore = "needs root, systemd and Podman"]
fn the_hardened_unit_stops_work_and_saves_the_last_news_when_it_is_stopped() {
    isolated_on("v2", || {
        systemd::move_temporary_files();
        let host = Host::installed(2);
        host.configure_monitor("");
        add_user("ann");
        Podman::new(4, "runc");
        assert_has(
            &host.tfgpu("install podman").ok(),
            "systemctl enable --now tfgpu-monitor",
        );

        let booted = Booted::new();
        booted.run("systemctl start tfgpu-monitor").ok();
        until("it is running", || {
            json(&booted.run("tfgpu status --json").ok())["monitor"] == true
        });
        let pid = booted
            .run("systemctl show --value -p MainPID tfgpu-monitor")
            .ok();
        assert_has(
            &booted
                .run(&format!("findmnt -no OPTIONS --task {pid} /usr"))
                .ok(),
            "ro,",
        );

        let as_ann = "setpriv --reuid ann --regid ann --clear-groups";
        booted
            .run(&format!(
                "{as_ann} tfgpu run --name job --time 1s sleep 600"
            ))
            .fails();
        let asks =
            "--annotation tfgpu.count=1 --annotation tfgpu.time=2s --annotation tfgpu.grace=1s";
        booted
            .run(&format!(
                "podman --runtime runc run -d --name container {asks} {IMAGE}"
            ))
            .ok();
        for name in ["job", "container"] {
            until("it is stopped", || {
                reason_of(&booted, name).is_some_and(|why| why == "time_limit")
            });
        }
        until("the container's root is unmounted", || {
            !booted
                .run("findmnt -n -t overlay -o TARGET")
                .ok()
                .contains("/merged")
        });

        host.configure("monitor.interval = '1h'");
        booted.run("systemctl restart tfgpu-monitor").ok();
        booted.run("tfgpu run --name last true").ok();
        until("its keeper has told of it", || {
            host.ledger_files_but_resting() == 0
        });
        booted.run("systemctl stop tfgpu-monitor").ok();
        assert_eq!(reason_of(&booted, "last").unwrap(), "finished");
    });
}

#[test]
#[ignore = "needs root and systemd"]
fn work_that_a_shutdown_ends_is_saved_as_that() {
    isolated_on("v2", || {
        systemd::move_temporary_files();
        let host = Host::installed(2);
        host.configure("monitor.interval = '1h'");
        host.tfgpu("install docker").ok();
        let booted = Booted::new();
        // This stops every service as a reboot does, and leaves systemd there to be asked.
        write(
            "/etc/systemd/system/almost-off.target",
            "[Unit]\nDefaultDependencies=no\nRequires=shutdown.target\nAfter=shutdown.target\n",
        );
        booted.run("systemctl enable tfgpu-monitor").ok();
        let booted = booted.reboot();
        booted.assert_no_unit_has_failed();
        until("it has had its round", || {
            host.tfgpu("history").run().status.success()
        });

        booted.run("tfgpu run --name before true").ok();
        // The work is slow to end, so a monitor that stopped too soon would miss that.
        let slow = "trap 'sleep 1; exit' TERM; touch /run/ready; sleep 600 & wait";
        let mut service = booted.command("systemd-run tfgpu run --name service sh -c");
        service.arg(format!("sleep 1; {slow}")).ok();
        until("it runs", || {
            booted.run("test -e /run/ready").status.success()
        });
        booted.run("systemctl start almost-off.target").ok();

        assert_eq!(reason_of(&booted, "before").unwrap(), "finished");
        assert_eq!(reason_of(&booted, "service").unwrap(), "reboot");
    });
}
