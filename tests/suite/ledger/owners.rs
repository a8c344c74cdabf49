//! Whose a lease is, and what its owner may hold.

use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::*;
use crate::support::*;

fn join_group(user: &str, group: &str) {
    add_user(user);
    command("groupadd -f").arg(group).ok();
    command("usermod -aG").args([group, user]).ok();
}

fn quota_of(user: &str) -> Option<f64> {
    let status = json(&tfgpu_as(user, "status --json --mine").ok());
    status["users"][0]["quota"].as_f64()
}

#[test]
#[ignore = "needs root"]
fn a_user_has_their_own_quota_or_else_the_largest_of_their_groups() {
    isolated(|| {
        let host = Host::installed(4);
        host.open_ledger_to_all();
        for (user, group) in [
            ("ann", "students"),
            ("bob", "students"),
            ("bob", "ml.lab"),
            ("john.doe", "ml.lab"),
        ] {
            join_group(user, group);
        }
        host.configure(
            "[quota]\ndefault = 2\n[quota.users]\njohn.doe = 0.5\n\
             [quota.groups]\nstudents = 1\nml.lab = 3\n",
        );
        let quotas = ["ann", "bob", "john.doe", "eve"].map(quota_of);
        assert_eq!(quotas, [1.0, 3.0, 0.5, 2.0].map(Some));
        tfgpu_as("bob", "run --count 3 true").ok();
        let refusal = tfgpu_as("ann", "run --count 2 true").run();
        assert_has(&refusal.exits(exit::NO_ROOM), "ann's quota of 1 GPU,");
    });
}

#[test]
fn the_doctor_names_a_user_or_group_that_does_not_exist() {
    let host = Host::new(1);
    host.configure("[quota.users]\nroot = 1\nnobodie = 1\n[quota.groups]\nroot = 1\nstaf = 1");
    let said = host.doctor().run().stdout;
    assert_has(
        &said,
        "warn users        this host has no nobodie, no @staf\n",
    );
}

#[test]
fn the_doctor_says_where_a_groups_quota_belongs() {
    let host = Host::new(1);
    host.configure("[quota.users]\n'@root' = 1");
    assert_has(&host.doctor().run().stdout, "under [quota.groups]");
}

fn owners(host: &Host) -> Vec<String> {
    let status = host.status();
    let users = column(&status["leases"], "user");
    users.into_iter().map(String::from).collect()
}

#[test]
#[ignore = "needs root and Docker"]
fn a_docker_container_counts_against_the_user_that_it_names() {
    isolated(|| {
        let host = Host::installed(2);
        add_user("ann");
        host.configure("require_user = true\nquota.default = 1");
        let docker = Docker::new("");
        let run = |name: &str, user: &str| {
            let flags = format!("--runtime tfgpu --annotation tfgpu.count=1 {user} --name {name}");
            let words = format!("run -d --network none {flags} {IMAGE}");
            docker.command(&words).run()
        };
        let logged = syslog_during(&host, || {
            assert_has(&run("nobodys", "").fails(), "tfgpu.user=$USER");
        });
        assert_has(&logged, "refused uid 0: nobodys: this host requires");
        let typo = run("typo", "--annotation tfgpu.user=anm");
        assert_has(&typo.fails(), "tfgpu.user=anm names no user");

        run("first", "--annotation tfgpu.user=ann").ok();
        assert_eq!(owners(&host), ["ann"]);
        let second = run("second", "--annotation tfgpu.user=ann");
        assert_has(&second.fails(), "ann's quota");
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_from_tfgpu_run_stays_its_users_however_long_it_is_stopped() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        host.configure("require_user = true\nrestart_grace = '0s'");
        let docker = Docker::new("");
        command("chmod 666 /run/docker.sock").ok();
        let path = with_docker_tools("printenv PATH").ok();
        let run_as_ann = |flags: &str| {
            let words = format!("run docker run -d --network none {flags} {IMAGE}");
            tfgpu_as("ann", &words).env("PATH", path.trim()).run()
        };
        let for_root = run_as_ann("--annotation tfgpu.user=root");
        assert_has(&for_root.exits(exit::INVALID), "only root may start");

        run_as_ann("--name service").ok();
        docker.command("stop -t 0 service").ok();
        assert!(host.leases().is_empty());
        docker.command("start service").ok();
        assert_eq!(owners(&host), ["ann"]);
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn rootless_podman_cannot_name_another_user_and_syslog_has_the_containers_name() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        host.configure("require_user = true");
        add_user("bob");
        let podman = Podman::of_user(4, "crun", Some("ann"));
        let flags = "--annotation tfgpu.count=1 --annotation tfgpu.user=bob";
        let logged = syslog_during(&host, || {
            podman.detached("first", flags).ok();
            podman.detached("second", flags).run().fails();
            let invalid = "--annotation tfgpu.count=many";
            podman.detached("third", invalid).run().fails();
        });
        assert_eq!(owners(&host), ["ann"]);
        for expected in ["for first: ", ": second: no room", ": third: tfgpu.count"] {
            assert_has(&logged, expected);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_pod_needs_no_owner_and_cannot_name_one() {
    let host = Host::new(2);
    host.configure("require_user = true");
    for request in ["count=1", "count=1;user=nobody"] {
        host.precreate(&spec("containerd-1.7-container", request))
            .ok();
    }
    assert_eq!(owners(&host), ["root", "root"]);
}

#[test]
#[ignore = "needs root"]
fn a_reserved_gpu_goes_only_to_its_group_and_the_queue_does_not_hold_it() {
    isolated(|| {
        let host = Host::installed(2);
        host.open_ledger_to_all();
        join_group("ann", "vision");
        tfgpu_as("bob", "run --detach --devices 1 --fraction 0.1 sleep 600").ok();
        let denied = tfgpu_as("bob", "reserve 1 --for bob --until 1d").run();
        assert_has(&denied.exits(exit::HOST_FAULT), "run this as root");
        let said = host
            .tfgpu("reserve 1 --for @vision --until 2099-01-15")
            .ok();
        assert_has(&said, "(bob/sleep) keeps running");

        let refusal = tfgpu_as("bob", "run --devices 1 --fraction 0.1 true").run();
        let terms = "for @vision until 2099-01-16 00:00";
        assert_has(&refusal.exits(exit::NO_ROOM), &format!("reserved  {terms}"));
        assert_has(&host.tfgpu("status").ok(), &format!("reserved {terms}"));

        // Ann's shares go to her group's GPU first, although the other has more room.
        let gpu_of_ann = || tfgpu_as("ann", "run --fraction 0.1 printenv TFGPU_GPUS").ok();
        assert_eq!(gpu_of_ann().trim(), host.uuid(1));
        tfgpu_as("bob", "run --detach sleep 600").ok();
        tfgpu_as("eve", "run --detach --wait 5m --fraction 0.5 sleep 600").ok();
        assert_eq!(gpu_of_ann().trim(), host.uuid(1));
        let offer =
            |user| json(&tfgpu_as(user, "status --json").ok())["largest_share_bytes"].clone();
        assert_eq!(offer("bob"), 0);
        assert_ne!(offer("ann"), 0);
        host.grant("fraction=0.1;user=ann");

        host.tfgpu("unreserve --all").ok();
        until("Eve's job starts", || host.waiters().is_empty());
    });
}

#[test]
fn a_reservation_ends_by_itself() {
    let host = Host::new(1);
    host.tfgpu("reserve --all --for nobody --until 1h").ok();
    host.ask("count=1").exits(exit::NO_ROOM);
    assert_eq!(host.status()["gpus"][0]["reserved"]["holder"], "nobody");
    let said = host.tfgpu("reserve 0 --for nobody --until 1s").ok();
    assert_has(&said, "no longer reserved for nobody");
    host.tfgpu("run --wait 5m true").ok();
}

#[test]
fn a_mistake_reserves_nothing() {
    let host = Host::new(1);
    for (words, expected) in [
        ("0 --for nobodie --until 1h", "has no nobodie"),
        ("0 --for @staf --until 1h", "has no @staf"),
        ("0 --for nobody --until 2020-01-01", "has passed"),
        ("0 --for nobody --until friday", "write it like 3d"),
        ("0 7 --for nobody --until 1h", "names no GPU here"),
    ] {
        let outcome = host.tfgpu("reserve").words(words).run();
        assert_has(&outcome.exits(exit::INVALID), expected);
    }
    host.grant("count=1");
}
