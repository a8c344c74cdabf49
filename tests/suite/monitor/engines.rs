//! Each rule stops the right work, and no other, under each real engine.

use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::*;
use crate::support::*;

/// It exits on SIGTERM, although it is its container's first process.
const SERVICE: [&str; 3] = ["sh", "-c", "trap exit TERM; sleep 600 & wait"];
const RULES: &str = "reclaim.idle_after = '2s'\nreclaim.over_share = 'stop'\nreclaim.notice = '1s'\n\
                     reclaim.exempt = ['vip']\n";

fn shared_host() -> Host {
    let host = Host::installed(4);
    host.open_ledger_to_all();
    host.configure_monitor(&(host.notify_setting() + RULES));
    host
}

fn pid_of(host: &Host, name: &str) -> u32 {
    let leases = host.leases();
    let lease = leases.iter().find(|lease| lease["name"] == name).unwrap();
    lease["pid"].as_u64().unwrap().try_into().unwrap()
}

/// `start` takes a user, a name and a request such as `fraction=0.5 devices=1`, and starts `SERVICE`.
fn check_each_rule(host: &mut Host, start: &dyn Fn(&str, &str, &str)) {
    let mut monitor = host.tfgpu("monitor");
    monitor.env("PATH", with_docker_tools("printenv PATH").ok().trim());
    let monitor = monitor.start("");
    until("the monitor is running", || {
        host.status()["monitor"] == true
    });

    start("ann", "busy", "devices=0 fraction=0.5");
    start("ann", "idle", "devices=0 fraction=0.5");
    start("vip", "exempt", "devices=1 memory=2GiB");
    start("ann", "unknown", "devices=2");
    start("ann", "greedy", "devices=3 memory=2GiB");
    let [busy, exempt, greedy] = ["busy", "exempt", "greedy"].map(|name| pid_of(host, name));
    host.set_processes(0, &[(busy, 1000)]);
    host.set_work(0, &[(busy, 90)]);
    host.set_processes(1, &[(exempt, 5000)]);
    host.quirk(2, Quirk::Fails("ProcessUtilization", nvml::NOT_SUPPORTED));
    host.set_processes(3, &[(greedy, 5000)]);
    start("ann", "timed", "devices=3 memory=2GiB time=6s");
    for request in ["0 --fraction 0.5", "1", "2"] {
        tfgpu_as(
            "bob",
            &format!("run --detach --wait 5m --devices {request} sleep 600"),
        )
        .ok();
    }

    for (name, reason) in [
        ("idle", "idle"),
        ("greedy", "over_share"),
        ("timed", "time_limit"),
    ] {
        host.assert_reclaimed(name, reason);
        assert_eq!(host.await_end(name, reason)["user"], "ann");
    }
    host.await_samples(30);
    assert_eq!(host.lease_names(), ["busy", "exempt", "unknown", "sleep"]);
    assert_eq!(host.waiters().len(), 2);
    assert_eq!(monitor.stderr(), "");
}

fn each_setting(request: &str, prefix: &str) -> String {
    let settings = request
        .split(' ')
        .map(|setting| format!(" {prefix}{setting}"));
    settings.collect()
}

#[test]
#[ignore = "needs root"]
fn bare_jobs() {
    isolated(|| {
        check_each_rule(&mut shared_host(), &|user, name, request| {
            let flags = each_setting(request, "--");
            tfgpu_as(user, &format!("run --detach --name {name} {flags}"))
                .args(SERVICE)
                .ok();
        });
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn docker_containers_that_always_restart() {
    isolated(|| {
        let mut host = shared_host();
        let docker = Docker::new("");
        check_each_rule(&mut host, &|user, name, request| {
            add_user(user);
            let flags = each_setting(&format!("{request} user={user}"), "--annotation tfgpu.");
            let run =
                format!("run -d --network none --runtime tfgpu --restart always --name {name}");
            docker
                .command(&format!("{run} {flags} {IMAGE}"))
                .args(SERVICE)
                .ok();
        });
        let running = docker.command("ps --format {{.Names}}").ok();
        assert_eq!(running, "unknown\nexempt\nbusy\n");
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn rootless_podman_containers_that_always_restart() {
    isolated(|| {
        let mut host = shared_host();
        let [anns, vips] = ["ann", "vip"].map(|user| Podman::of_user(4, "crun", Some(user)));
        check_each_rule(&mut host, &|user, name, request| {
            let podman = if user == "ann" { &anns } else { &vips };
            let flags = each_setting(request, "--annotation tfgpu.") + " --restart always";
            podman.detached(name, &flags).args(SERVICE).ok();
        });
        assert_eq!(
            anns.command("ps --format {{.Names}}").ok(),
            "busy\nunknown\n"
        );
    });
}
