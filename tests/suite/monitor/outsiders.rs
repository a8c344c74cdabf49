//! Work that uses a GPU with no lease is counted, and may be warned or stopped.

use crate::support::cap::*;
use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::*;
use crate::support::*;
use std::os::unix::process::CommandExt;

const CAPACITY_MIB: f64 = 4.0 * QUARTER_MIB as f64;

fn watched_host(gpus: u32, rules: &str) -> Host {
    let host = Host::with_cuda(gpus);
    configure(&host, rules);
    host
}

fn configure(host: &Host, rules: &str) {
    let notify = host.notify_setting();
    host.configure_monitor(&format!(
        "enforce = 'library'\nreclaim.notice = '1s'\n{notify}{rules}"
    ));
}

/// A CUDA program that goes round tfgpu, once it has this much beside its context.
fn outsider(host: &Host, name: &str, gpu: usize, mib: u64) -> Notebook {
    let mut command = host.program(client(), "");
    command.arg0(name).env("LD_LIBRARY_PATH", &host.nvml_folder);
    command.env("CUDA_VISIBLE_DEVICES", gpu.to_string());
    let mut program = Notebook::start(command);
    assert!(program.takes(mib));
    program
}

fn await_warning(host: &Host, name: &str) {
    until("it is warned", || !host.notices(name).is_empty());
}

/// Its notice would have run out by then.
fn assert_spared(host: &Host, program: &mut Notebook) {
    host.await_samples(25);
    assert!(program.takes(1));
}

#[test]
fn it_is_in_history_usage_and_the_metrics_under_its_owners_name() {
    let host = watched_host(2, "");
    let _monitor = host.monitor();
    let program = outsider(&host, "train", 1, 40_000);
    host.await_samples(20);
    assert_has(&host.tfgpu("history").ok(), "runs outside");
    let series = format!(
        "tfgpu_outside_used_bytes{{user=\"{}\",name=\"train\"",
        own_user_name()
    );
    let metrics = host.tfgpu("metrics").ok();
    let line = metrics
        .lines()
        .find(|line| line.starts_with(&series))
        .unwrap();
    assert!(
        line.ends_with(&format!(" {}", (40_000 + CONTEXT_MIB) * MIB)),
        "{line}"
    );
    drop(program);

    let past = host.await_end("train", "finished");
    assert_eq!(past["outside"], true);
    assert_eq!(past["user"], own_user_name());
    assert_eq!(past["peak_bytes"], (40_000 + CONTEXT_MIB) * MIB);
    assert_eq!(host.history().len(), 1);
    let row = &host.usage("")[0];
    assert_eq!(row["promised_hours"], 0.0);
    let whole_gpu_hours = past["seconds"].as_f64().unwrap() / 3600.0;
    let part = row["outside_hours"].as_f64().unwrap() / whole_gpu_hours;
    assert!((0.25..0.51).contains(&part), "{part}");
    assert_eq!(host.notices("train"), [""; 0]);
}

#[test]
fn it_counts_towards_its_owners_quota_with_or_without_a_monitor() {
    let host = watched_host(2, &format!("quota.users.{:?} = 1", own_user_name()));
    for has_monitor in [false, true] {
        let _monitor = has_monitor.then(|| host.monitor());
        let program = outsider(&host, "train", 1, 40_000);
        let expected = (40_000 + CONTEXT_MIB) as f64 / CAPACITY_MIB;
        until("it is counted", || {
            (host.status()["users"][0]["held"].as_f64().unwrap() - expected).abs() < 0.001
        });
        let refusal = host
            .tfgpu("run --devices 0 true")
            .run()
            .exits(exit::NO_ROOM);
        assert_has(
            &refusal,
            "0.5 is already held, counting what runs with no lease (",
        );
        host.tfgpu("run --fraction 0.4 true").ok();
        drop(program);
        host.tfgpu("run --devices 0 true").ok();
    }
}

#[test]
fn a_display_server_a_slight_use_and_a_leases_own_process_do_not_count() {
    let mut host = watched_host(3, "");
    std::fs::copy("/bin/sleep", host.path("gnome-shell")).unwrap();
    let display = host.program(host.path("gnome-shell"), "600").start("");
    let slight = sleeper();
    host.set_processes(1, &[(display.pid(), 900), (slight.pid(), 100)]);
    let _job = Notebook::job(&host, "--name job --devices 0");
    let _monitor = host.monitor();
    host.await_samples(3);
    assert_eq!(column(&host.history().into(), "name"), ["job"]);
    assert_eq!(items(&host.status()["outside"]).len(), 0);
}

#[test]
fn warn_tells_the_owner_once_how_to_ask_and_stops_nothing() {
    let host = watched_host(1, "reclaim.outside = 'warn'");
    let _job = host.job("");
    let _monitor = host.monitor();
    let mut program = outsider(&host, "train", 0, 40_000);
    await_warning(&host, "train");
    assert_spared(&host, &mut program);
    assert_eq!(host.notices("train"), ["warning outside"]);
    assert_has(
        &read(host.path("notify.log")),
        "with no lease. Start it with tfgpu run --up-to all",
    );
}

#[test]
fn stop_ends_only_as_much_as_takes_memory_that_is_promised() {
    let host = watched_host(2, "reclaim.outside = 'stop'");
    let _job = host.job("--devices 0 --memory 30GiB");
    let _monitor = host.monitor();
    let mut small = outsider(&host, "small", 0, 5000);
    let mut elsewhere = outsider(&host, "elsewhere", 1, 70_000);
    let mut large = outsider(&host, "large", 0, 30_000);
    await_warning(&host, "large");
    assert_spared(&host, &mut large);
    assert!(large.takes(30_000));

    let past = host.await_end("large", "outside");
    assert_has(past["detail"].as_str().unwrap(), "promised to someone else");
    until("the stop is told", || host.notices("large").len() == 3);
    assert_eq!(
        host.notices("large"),
        ["warning outside", "warning outside", "stop outside"]
    );
    assert_eq!(large.step("size"), "");
    assert_spared(&host, &mut small);
    assert!(elsewhere.takes(1));
}

#[test]
fn stop_ends_one_that_a_waiter_needs_but_not_an_exempt_users() {
    let host = watched_host(
        2,
        &format!(
            "reclaim.outside = 'stop'\nreclaim.exempt = [{:?}]",
            own_user_name()
        ),
    );
    let _monitor = host.monitor();
    let mut needed = outsider(&host, "needed", 0, 10_000);
    let mut other = outsider(&host, "other", 1, 10_000);
    let _waiter = host.job("--name waiter --devices 0 --wait 5m");
    assert_spared(&host, &mut needed);

    configure(&host, "reclaim.outside = 'stop'");
    let past = host.await_end("needed", "outside");
    assert_has(past["detail"].as_str().unwrap(), "a waiting job needs");
    until("the waiter starts", || host.lease_names() == ["waiter"]);
    assert_spared(&host, &mut other);
}

#[test]
fn stop_spares_one_that_takes_only_spare_room_or_that_a_lease_has_agreed_to() {
    let host = watched_host(2, "reclaim.outside = 'stop'");
    let mut grown = Notebook::job(&host, "--devices 0 --up-to all");
    assert!(grown.takes(50_000));
    grown.step("free");
    let mut programs = [
        outsider(&host, "spare", 0, 50_000),
        outsider(&host, "agreed", 1, 10_000),
    ];
    let _whole = host.job("--devices 1 --min-free 40GiB");
    let _monitor = host.monitor();
    for program in &mut programs {
        assert_spared(&host, program);
    }
}

#[test]
fn stop_spares_a_program_that_tfgpu_itself_has_left_with_the_real_driver() {
    for lost in ["driver/terms", "lib/libcuda.so.1"] {
        let host = watched_host(1, "reclaim.outside = 'stop'");
        host.tfgpu("selftest --renew").ok();
        std::fs::remove_file(host.path("data/session").join(lost)).unwrap();
        let _job = host.job("");
        let _monitor = host.monitor();
        let mut program = Notebook::start(bare(&host, ""));
        assert!(program.takes(40_000));
        await_warning(&host, "client");
        assert_spared(&host, &mut program);
    }
}

#[test]
fn a_capped_program_that_an_outsider_has_squeezed_is_told_who_that_is() {
    let host = watched_host(1, "");
    let mut victim = Notebook::job(&host, "--memory 30GiB");
    let mut grower = Notebook::job(&host, "--up-to all");
    let _program = outsider(&host, "train", 0, 72_000);
    assert!(!victim.takes(20_000));
    assert_has(
        &victim.stderr(),
        "although the share has room: tfgpu status shows who",
    );

    let _monitor = host.monitor();
    let who = format!(
        "{} (pid {}",
        own_user_name(),
        host.status()["gpus"][0]["outsiders"][0]["pid"]
    );
    until("it is told", || {
        !victim.takes(20_000) && victim.stderr().contains(&who)
    });
    assert_has(&victim.stderr(), "has 70.8GiB of GPU 0 with no lease");
    assert!(!grower.takes(20_000));
    assert_has(&grower.stderr(), &who);
}

#[test]
#[ignore = "needs root"]
fn it_puts_its_owner_behind_others_in_the_queue() {
    isolated(|| {
        let mut host = Host::installed(2);
        host.open_ledger_to_all();
        host.configure_monitor("");
        let _monitor = host.monitor();
        let _first = host.job("--devices 0");
        for user in ["eve", "ann"] {
            tfgpu_as(
                user,
                &format!("run --detach --wait 5m --devices 0 --name {user} true"),
            )
            .ok();
        }
        assert_eq!(host.waiters(), ["eve", "ann"]);
        let program = as_user(&add_user("eve"), "sleep").arg("600").start("");
        host.set_processes(1, &[(program.pid(), 10_000)]);
        until("Ann is first", || host.waiters() == ["ann", "eve"]);
        drop(program);
        assert_eq!(host.waiters(), ["eve", "ann"]);
    });
}

#[test]
#[ignore = "needs root, Docker and Podman"]
fn a_container_belongs_to_whoever_runs_its_engine_and_stays_stopped() {
    isolated(|| {
        let mut host = Host::installed(2);
        host.open_ledger_to_all();
        configure(&host, "reclaim.outside = 'stop'");
        let _job = host.job("--count 2");
        let mut monitor = host.tfgpu("monitor");
        let monitor = monitor
            .env("PATH", with_docker_tools("printenv PATH").ok().trim())
            .start("");

        // Inside, both run under an innocent user's ID.
        let flags = format!("--user {} --restart always", add_user("innocent").uid);
        let service = ["sh", "-c", "trap exit TERM; sleep 600 & wait"];
        let docker = Docker::new("");
        docker
            .command(&format!(
                "run -d --network none --name work {flags} {IMAGE}"
            ))
            .args(service)
            .ok();
        let podman = Podman::of_user(4, "crun", Some("ann"));
        podman
            .detached("work", &format!("--user {}", add_user("innocent").uid))
            .args(service)
            .ok();
        let inspect = "inspect --format {{.State.Pid}} work";
        for (gpu, mut engine) in [docker.command(inspect), podman.command(inspect)]
            .into_iter()
            .enumerate()
        {
            host.set_processes(gpu, &[(engine.ok().trim().parse().unwrap(), 10_000)]);
        }

        let stopped = || {
            Vec::from_iter(
                host.history()
                    .into_iter()
                    .filter(|item| item["reason"] == "outside"),
            )
        };
        until("the monitor is running", || {
            host.status()["monitor"] == true
        });
        host.await_samples(2);
        until("both are stopped", || stopped().len() == 2);
        let mut owners = Vec::from_iter(stopped().iter().map(|item| item["user"].to_string()));
        owners.sort();
        assert_eq!(owners, [r#""ann""#, r#""root""#]);
        host.await_samples(20);
        assert_eq!(
            docker.command("ps -q").ok() + &podman.command("ps -q").ok(),
            ""
        );
        assert_eq!(monitor.stderr(), "");
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn a_capped_container_is_told_too() {
    isolated(|| {
        let host = Host::installed(1).playing_cuda();
        configure(&host, "");
        let _monitor = host.monitor();
        let podman = Podman::new(4, "runc");
        let shared = format!("-v {0}:{0}", host.nvml_folder.display());
        let run = format!(
            "run -i --rm --network none {shared} --annotation tfgpu.memory=30GiB {IMAGE} client"
        );
        let mut victim = Notebook::start(podman.command(&run));
        let _program = outsider(&host, "train", 0, 72_000);
        host.await_samples(5);
        until("it is told", || {
            !victim.takes(20_000) && victim.stderr().contains("of GPU 0 with no lease")
        });
    });
}
