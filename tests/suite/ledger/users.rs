//! Real rootless users and root on one ledger.

use crate::support::engines::*;
use crate::support::*;

const THIRD: &str = "--annotation tfgpu.fraction=1/3";

/// A host whose ledger all users may write to, as the package leaves it.
fn shared_host() -> Host {
    let host = Host::installed(1);
    host.open_ledger_to_all();
    host
}

fn three_users_fill_a_card(hidepid: &str) {
    command(&format!("mount -o remount,hidepid={hidepid} /proc")).ok();
    let host = shared_host();
    let [ann, bob, root] = [("crun", Some("ann")), ("runc", Some("bob")), ("runc", None)]
        .map(|(runtime, user)| Podman::of_user(4, runtime, user));
    for podman in [&ann, &bob, &root] {
        podman.detached("train", THIRD).ok();
    }
    assert_eq!(
        column(&host.status()["leases"], "user"),
        ["ann", "bob", "root"]
    );
    for podman in [&ann, &bob, &root] {
        assert_has(
            &podman
                .shell("--annotation tfgpu.memory=1g", "true")
                .run()
                .fails(),
            "tfgpu: no room",
        );
    }
    assert_has(
        &ann.command("exec train cat")
            .arg(host.node(0))
            .run()
            .fails(),
        "No such device or address",
    );

    let leases = host.leases();
    for (user, others) in [
        ("ann", &leases[1]),
        ("bob", &leases[0]),
        ("ann", &leases[2]),
    ] {
        let id = others["id"].as_str().unwrap();
        let attempt = |words: &str| {
            as_user(&add_user(user), "tfgpu")
                .words(words)
                .run()
                .exits(exit::HOST_FAULT)
        };
        assert_has(&attempt(&format!("release --force {id}")), "is not yours");
        attempt(&format!(
            "hook release --lease {id} --state-dir {}",
            host.path("state").display()
        ));
    }
    assert_eq!(host.leases().len(), 3);

    ann.command("rm -f train").ok();
    bob.detached("second", THIRD).ok();
    assert_eq!(
        column(&host.status()["leases"], "user"),
        ["bob", "root", "bob"]
    );
}

#[test]
#[ignore = "needs root and Podman"]
fn two_rootless_users_and_root_fill_a_card() {
    isolated(|| three_users_fill_a_card("off"));
}

#[test]
#[ignore = "needs root and Podman"]
fn under_hidepid_others_leases_still_count() {
    isolated(|| three_users_fill_a_card("invisible"));
}

#[test]
#[ignore = "needs root and Podman"]
fn user_namespaces_of_every_kind_get_the_gpu_and_its_files() {
    isolated(|| {
        let host = shared_host();
        for file in ["/etc/subuid", "/etc/subgid"] {
            write(file, "containers:2000000:1000000\n");
        }
        let script = format!(
            "load libcuda.so.1; wc -c <$TFGPU_CONFIG_PROTO; cat {} 2>&1; true",
            host.node(0)
        );
        for runtime in ["runc", "crun"] {
            for (user, mode) in [
                (Some("ann"), "keep-id"),
                (Some("ann"), "auto"),
                (None, "auto"),
            ] {
                let said = Podman::of_user(4, runtime, user)
                    .shell(&format!("{THIRD} --userns={mode}"), &script)
                    .ok();
                assert_has(&said, "libcuda.so.1 host\n25\n");
                assert_has(&said, "No such device or address");
                assert_eq!(host.ledger_files(), 0, "{runtime} {user:?} {mode}");
            }
        }
    });
}

/// Waits for the process `sleep SECONDS`, and returns its PID outside its container.
fn pid_of_sleep(seconds: u64) -> u32 {
    let wanted = format!("sleep\0{seconds}\0");
    let command_line = |pid| std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let mut found = None;
    until("it runs", || {
        // An isolated test has its own PIDs, so they are low.
        found = (1..9999).find(|pid| command_line(*pid) == wanted.as_bytes());
        found.is_some()
    });
    found.unwrap()
}

#[test]
#[ignore = "needs root and Podman"]
fn memory_is_set_against_its_owner_execs_included() {
    isolated(|| {
        let mut host = shared_host();
        let mut processes = Vec::new();
        for (user, seconds) in [(Some("ann"), 601), (None, 602)] {
            let podman = Podman::of_user(4, "runc", user);
            podman.detached("train", THIRD).ok();
            podman
                .command(&format!("exec -d train sleep {seconds}"))
                .ok();
            processes.push((pid_of_sleep(seconds), seconds));
        }
        let outsider = as_user(&add_user("eve"), "sleep").arg("600").start("");
        processes.push((outsider.pid(), 20_480));
        host.set_processes(0, &processes);

        let used: Vec<_> = host
            .leases()
            .iter()
            .map(|lease| lease["gpus"][0]["used_bytes"].clone())
            .collect();
        assert_eq!(used, [601 * MIB, 602 * MIB]);
        let named = format!(
            "eve (pid {}, sleep) uses 20GiB outside tfgpu",
            outsider.pid()
        );
        assert_has(&host.tfgpu("status").ok(), &named);
        assert_has(&host.ask("fraction=0.25").exits(exit::NO_ROOM), &named);
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn quotas_follow_the_user_and_a_dead_lease_of_anothers_does_not_count() {
    isolated(|| {
        let host = Host::installed(1);
        host.configure("[quota]\ndefault = 0.5\n[quota.users]\nbob = 'unlimited'");
        let ann = Podman::of_user(4, "crun", Some("ann"));
        let bob = add_user("bob");
        assert_has(
            &ann.shell(THIRD, "true").run().fails(),
            "cannot create the ledger",
        );
        host.tfgpu("run true").ok();
        as_user(&bob, "tfgpu").words("run true").ok();
        ann.detached("train", THIRD).ok();
        assert_has(
            &ann.shell(THIRD, "true").run().fails(),
            "no room in ann's quota of 0.5 GPUs",
        );
        as_user(&add_user("ann"), "tfgpu")
            .words("run --fraction 1/3 true")
            .run()
            .exits(exit::NO_ROOM);
    });
}

#[test]
#[ignore = "needs root"]
fn a_container_that_root_starts_for_a_user_counts_against_that_user() {
    isolated(|| {
        let host = shared_host();
        let ann = add_user("ann");
        write_program("/usr/bin/docker", "#!/bin/sh\nexec sleep 600");
        let _client = as_user(&ann, "tfgpu")
            .words("run --fraction 0.75 docker run IMAGE")
            .start("");
        until("it has room", || host.leases().len() == 1);
        let request = format!(
            "fraction=0.75;lease={}",
            host.leases()[0]["id"].as_str().unwrap()
        );
        as_user(&add_user("bob"), "tfgpu")
            .words("hook precreate")
            .feed(&spec("podman-5", &request).to_string())
            .exits(exit::NO_ROOM);
        let _container = host.start(&request);
        assert_eq!(column(&host.status()["leases"], "user"), ["ann"]);
    });
}
