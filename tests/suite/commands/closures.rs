//! Cordons and reservations that lie ahead, and what a reservation does to a quota.

use crate::support::*;

fn monitored(gpus: u32, settings: &str) -> (Host, Background) {
    let host = Host::new(gpus);
    host.configure_monitor(settings);
    let monitor = host.monitor();
    (host, monitor)
}

#[test]
fn until_maintenance_only_work_that_ends_before_it_starts() {
    let (host, _monitor) = monitored(1, "");
    let said = host
        .tfgpu("cordon --all --at 3h --reason")
        .arg("new driver")
        .ok();
    assert_has(&said, "all will be cordoned from");
    assert_eq!(host.gpu_states(), ["ready"]);
    assert_eq!(
        host.status()["gpus"][0]["maintenance"]["reason"],
        "new driver"
    );
    let status = host.tfgpu("status").ok();
    assert_has(&status, "maintenance from");
    assert_has(&status, "room only for work whose --time ends before");

    host.tfgpu("run --time 2h true").ok();
    for flags in ["", "--time 3h", "--time 175m --grace 10m"] {
        let refusal = host.tfgpu("run").words(flags).arg("true").run();
        let refusal = refusal.exits(exit::NO_ROOM);
        assert_has(&refusal, "maintenance is announced");
        assert_has(&refusal, "(new driver)");
        let (_, advice) = refusal.split_once("start now with --time ").unwrap();
        let advised = advice.split(' ').next().unwrap();
        let grace = flags.split_once("--grace").map_or("1m", |(_, grace)| grace);
        host.tfgpu(&format!("run --time {advised} --grace {grace} true"))
            .ok();
    }

    let waiter = host.job("--wait 5m");
    host.tfgpu("run --time 1h true").ok();
    host.tfgpu("uncordon --all").ok();
    until("the waiter starts", || {
        host.leases()
            .iter()
            .any(|lease| lease["pid"] == waiter.pid())
    });
}

#[test]
fn the_hosts_own_limit_counts_as_the_works() {
    let (host, _monitor) = monitored(1, "reclaim.max_time = '2h'");
    host.tfgpu("cordon 0 --at 3h").ok();
    host.tfgpu("run true").ok();
    host.tfgpu("cordon 0 --at 1h").ok();
    host.tfgpu("run true").run().exits(exit::NO_ROOM);
}

#[test]
fn a_limit_that_no_monitor_would_keep_does_not_count() {
    let host = Host::new(1);
    host.configure_monitor("reclaim.max_time = '2h'");
    host.tfgpu("cordon 0 --at 3h").ok();
    host.tfgpu("run true").run().exits(exit::NO_ROOM);
}

#[test]
fn an_announced_cordon_comes_into_force_by_itself() {
    let host = Host::new(2);
    host.tfgpu("cordon 1 --at 2s --reason fan").ok();
    until("it is in force", || {
        host.gpu_states() == ["ready", "cordoned"]
    });
    assert_eq!(host.status()["gpus"][1]["reason"], "fan");
}

#[test]
fn an_announcement_lifts_no_cordon_and_outlasts_a_repair() {
    let host = Host::new(2);
    host.tfgpu("cordon 1 --reason ECC").ok();
    assert_has(&host.tfgpu("cordon 1 --at 3d").ok(), "is cordoned already");
    host.tfgpu("cordon --all --at 3d").ok();
    assert_eq!(host.gpu_states(), ["ready", "cordoned"]);
    assert_has(&host.tfgpu("uncordon 1").ok(), "maintenance of all GPUs");
    assert!(host.status()["gpus"][1]["maintenance"].is_object());
}

#[test]
fn an_announcement_is_not_lost_in_silence() {
    let host = Host::new(2);
    host.tfgpu("cordon 1 --at 3d").ok();
    host.tfgpu("cordon --all").ok();
    assert_has(&host.tfgpu("uncordon 0").ok(), "is withdrawn");
    assert_eq!(host.gpu_states(), ["ready", "cordoned"]);
}

#[test]
fn before_a_reservation_others_work_goes_there_last() {
    let (host, _monitor) = monitored(2, "");
    host.tfgpu("reserve 0 --for nobody --from 2h --until 1d")
        .ok();
    assert_has(&host.tfgpu("status").ok(), "reserved for nobody from");
    let gpu_of = |flags| {
        host.indices(
            host.tfgpu("run")
                .words(flags)
                .words("printenv TFGPU_GPUS")
                .ok()
                .trim(),
        )
    };
    assert_eq!(gpu_of(""), [1]);
    assert_eq!(gpu_of("--time 1h"), [0]);
    let _other = host.job("--devices 1");
    assert_eq!(gpu_of(""), [0]);
}

#[test]
fn a_reservation_begins_by_itself() {
    let host = Host::new(1);
    host.tfgpu("reserve 0 --for nobody --from 2s --until 1d")
        .ok();
    until("it has begun", || {
        host.status()["gpus"][0]["reserved"].is_object()
    });
    host.ask("count=1").exits(exit::NO_ROOM);
}

#[test]
fn a_later_reservation_takes_only_its_own_time_from_others() {
    let host = Host::new(1);
    host.tfgpu("reserve 0 --for nobody --until 1d").ok();
    let said = host.tfgpu("reserve 0 --for root --from 2d --until 3d").ok();
    assert!(!said.contains("taken"), "{said}");
    let holders = || {
        let gpu = &host.status()["gpus"][0];
        ["reserved", "next_reserved"]
            .map(|field| gpu[field]["holder"].as_str().unwrap_or("-").to_owned())
    };
    assert_eq!(holders(), ["nobody", "root"]);
    let said = host
        .tfgpu("reserve 0 --for daemon --from 30h --until 50h")
        .ok();
    assert_has(&said, "taken from the reservation for root from");
    assert_eq!(holders(), ["nobody", "daemon"]);
    host.tfgpu("reserve 0 --for root --from 2h --until 3h").ok();
    assert_eq!(holders(), ["nobody", "root"]);
    let said = host.tfgpu("unreserve 0").ok();
    let in_order = Vec::from_iter(said.lines().flat_map(|line| line.split(' ').nth(6)));
    assert_eq!(in_order, ["nobody", "root", "nobody", "daemon", "root"]);
    assert_eq!(holders(), ["-", "-"]);
}

#[test]
fn reserved_gpus_do_not_count_against_their_holders_quota() {
    let host = Host::new(6);
    let me = own_user_name();
    host.configure(&format!("quota.users.{me} = 1"));
    host.tfgpu("run --count 3 true").run().exits(exit::NO_ROOM);
    host.tfgpu("reserve 3-5 --until 1d --for").arg(&me).ok();
    let four = host.tfgpu("run --count 4 printenv TFGPU_GPUS").ok();
    let mut granted = host.indices(four.trim());
    granted.sort();
    assert_eq!(granted, [0, 3, 4, 5]);
    host.tfgpu("run --count 5 true").run().exits(exit::NO_ROOM);

    let _own = host.job("--devices 0");
    let on_reserved = host.job("--count 3");
    assert_eq!(host.status()["users"][0]["held"], 1.0);
    // It waits for its own GPUs, although others are idle.
    let waiter = host.job("--count 2 --wait 5m");
    assert_eq!(host.waiters().len(), 1);
    drop(on_reserved);
    until("the waiter starts", || {
        host.leases()
            .iter()
            .any(|lease| lease["pid"] == waiter.pid())
    });
}

#[test]
fn reserved_gpus_are_kept_for_a_waiter_whose_quota_allows_no_other() {
    let host = Host::new(3);
    let me = own_user_name();
    host.configure(&format!("quota.users.{me} = 0.5"));
    host.tfgpu("reserve 0-1 --until 1d --for").arg(&me).ok();
    let _busy = host.job("--devices 0");
    let _waiter = host.job("--count 2 --wait 5m");
    host.tfgpu("run --count 1 true").run().exits(exit::NO_ROOM);
}

#[test]
fn a_capital_m_is_refused_wherever_it_could_mean_months() {
    let host = Host::new(1);
    for words in [
        "reserve 0 --for nobody --until 2M",
        "reserve 0 --for nobody --from 1M --until 1y",
        "cordon 0 --at 2M",
        "usage --since 2M",
        "usage --until 1M",
        "history --since 2M",
        "jobs --since 2M",
        "extend job 2M",
        "change job --time 2M",
        "run --time 2M true",
        "submit --wait 2M true",
        "run --grace 2M true",
        "stop job --grace 2M",
        "top --interval 2M",
    ] {
        let refusal = host.tfgpu(words).run().exits(exit::INVALID);
        assert_has(&refusal, "write min for minutes, or months for months");
    }
    host.tfgpu("reserve 0 --for nobody --from 2min --until 2months")
        .ok();
    let backwards = host
        .tfgpu("reserve 0 --for nobody --from 3d --until 2d")
        .run();
    assert_has(
        &backwards.exits(exit::INVALID),
        "would end before it begins",
    );
}
