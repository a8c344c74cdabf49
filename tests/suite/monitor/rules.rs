//! The host's rules for idle leases and overruns, and what they leave alone.

use crate::support::engines::*;
use crate::support::*;
use nix::sys::signal::Signal;
use std::time::Duration;

pub const IDLE_RULE: &str = "reclaim.idle_after = '1s'\nreclaim.notice = '500ms'\n";
/// Enough for `IDLE_RULE` to act twice over.
pub const AMPLE_SAMPLES: usize = 25;

pub fn host_with(gpus: u32, settings: &str) -> Host {
    let host = Host::new(gpus);
    host.configure_monitor(&(host.notify_setting() + settings));
    host
}

#[test]
fn an_idle_job_is_stopped_only_once_a_waiter_needs_its_room() {
    let mut host = host_with(1, IDLE_RULE);
    let busy = host.job("--name busy --fraction 0.5");
    let notebook = host.job("--name notebook --fraction 0.5");
    host.set_processes(0, &[(busy.pid(), 1000), (notebook.pid(), 1000)]);
    // Its work is so slight that the driver rounds it down.
    host.set_work(0, &[(busy.pid(), 0)]);
    let _monitor = host.monitor();
    let _too_large = host.job("--wait 5m --name large");
    host.await_samples(AMPLE_SAMPLES);
    assert_eq!(host.lease_names(), ["busy", "notebook"]);
    assert!(host.notices("notebook").is_empty());
    assert_has(&host.tfgpu("status").ok(), "idle for ");

    host.tfgpu("stop --name large").ok();
    let _waiter = host.job("--wait 5m --name next --fraction 0.5");
    host.assert_reclaimed("notebook", "idle");
    host.set_processes(0, &[(busy.pid(), 1000)]);
    until("the waiter starts", || {
        host.lease_names() == ["busy", "next"]
    });
    assert!(host.notices("busy").is_empty());
}

#[test]
fn in_a_fifo_queue_only_one_notebook_is_stopped_for_a_user_whose_quota_is_one_gpu() {
    let rules = format!("{IDLE_RULE}queue.order = 'fifo'\n");
    let host = host_with(4, &rules);
    // The notebooks are the same user's, so the quota has a tenth of a GPU to spare for them.
    let _notebooks = [0, 1, 2, 3].map(|gpu| {
        host.job(&format!(
            "--name notebook{gpu} --devices {gpu} --memory 1GiB"
        ))
    });
    let quota = format!("quota.users = {{ {} = 1.1 }}", nix::unistd::getuid());
    host.configure_monitor(&(host.notify_setting() + &rules + &quota));
    let _waiters =
        [0, 1, 2, 3].map(|gpu| host.job(&format!("--wait 5m --name train{gpu} --devices {gpu}")));
    let _monitor = host.monitor();
    until("one waiter starts", || host.waiters().len() == 3);
    host.await_samples(AMPLE_SAMPLES);
    let mut notebooks = host.lease_names();
    notebooks.retain(|name| name.starts_with("notebook"));
    assert_eq!(notebooks.len(), 3);
}

#[test]
fn a_lease_whose_use_is_unknown_is_left_alone() {
    let mut host = host_with(6, &format!("{IDLE_RULE}reclaim.idle_when = 'always'"));
    let names = [
        "unsupported",
        "no-samples",
        "strangers",
        "rubbish",
        "cordoned",
        "idle",
    ];
    let jobs: Vec<Background> = (0..)
        .zip(names)
        .map(|(gpu, name)| host.job(&format!("--devices {gpu} --name {name}")))
        .collect();
    host.quirk(0, Quirk::Fails("ProcessUtilization", nvml::NOT_SUPPORTED));
    host.quirk(1, Quirk::Utilization(60));
    let ended = sleeper().pid();
    host.set_work(2, &[(ended, 10)]);
    host.set_work(3, &[(OUTSIDER, 4_000_000)]);
    host.tfgpu("cordon 4").ok();
    let _monitor = host.monitor();

    host.assert_reclaimed("idle", "idle");
    host.await_samples(AMPLE_SAMPLES);
    assert_eq!(host.lease_names(), names[..5]);
    for lease in host.leases() {
        assert!(lease["idle_seconds"].is_null(), "{lease}");
    }
    drop(jobs);
}

#[test]
fn while_the_driver_is_down_nothing_is_idle_but_time_limits_hold() {
    let mut host = host_with(2, &format!("{IDLE_RULE}reclaim.idle_when = 'always'"));
    let monitor = host.monitor();
    monitor.signal(Signal::SIGSTOP);
    let mut plain = host.job("--name plain");
    let _limited = host.job("--name limited --time 3s");
    host.driver_quirk(Quirk::Fails("Init", nvml::DRIVER_NOT_LOADED));
    monitor.signal(Signal::SIGCONT);
    host.assert_reclaimed("limited", "time_limit");
    assert!(plain.is_running());
    assert_eq!(monitor.stderr().lines().count(), 1, "{}", monitor.stderr());
}

#[test]
fn time_without_a_monitor_is_not_idle_time() {
    let host = host_with(
        1,
        "reclaim.idle_after = '2s'\nreclaim.idle_when = 'always'\nreclaim.notice = '0s'",
    );
    let mut job = host.job("");
    host.tfgpu("monitor --once").ok();
    std::thread::sleep(Duration::from_secs(3));
    host.tfgpu("monitor --once").ok();
    assert!(job.is_running());
    let item = &host.history()[0];
    let [seconds, idle] = ["seconds", "idle_seconds"].map(|key| item[key].as_f64().unwrap());
    assert!(idle <= seconds - 3.0, "{item}");
}

#[test]
fn a_pod_is_left_to_kubernetes() {
    let rules =
        "reclaim.idle_when = 'always'\nreclaim.max_time = '1s'\nreclaim.over_share = 'stop'";
    let mut host = host_with(1, &format!("{IDLE_RULE}{rules}"));
    let pod = json(
        &host
            .precreate(&spec("containerd-1.7-container", "fraction=0.1"))
            .ok(),
    );
    let mut process = sleeper();
    host.run_hook(&pod, "createRuntime", "pod", process.pid())
        .ok();
    host.set_processes(0, &[(process.pid(), 20_000)]);
    let _monitor = host.monitor();
    host.await_samples(AMPLE_SAMPLES);
    assert!(process.is_running());
    assert!(!host.path("notify.log").exists());
    assert_eq!(host.history().len(), 1);
}

#[test]
fn an_overrun_is_warned_of_once_until_the_admin_says_to_stop_it() {
    let mut host = host_with(1, "");
    let mut job = host.job("--name greedy --memory 2GiB");
    let _monitor = host.monitor();
    for used_mib in [5000, 1000, 5000] {
        host.set_processes(0, &[(job.pid(), used_mib)]);
        host.await_samples(4);
    }
    until("it is warned", || !host.notices("greedy").is_empty());
    assert_eq!(host.notices("greedy"), ["warning over_share"]);
    assert_has(
        &host.tfgpu("monitor --once --dry-run").ok(),
        "would only warn",
    );

    host.configure_monitor("reclaim.over_share = 'stop'\nreclaim.notice = '1h'");
    until("status shows the warning", || {
        host.leases()[0]["warning"]["stop_in_seconds"].is_u64()
    });
    assert_has(&host.tfgpu("status").ok(), "it will be stopped in ");
    assert_has(
        &host.tfgpu("monitor --once --dry-run").ok(),
        "because its memory is 2.8GiB over",
    );
    assert!(job.is_running());
}

#[test]
fn a_notify_program_that_hangs_delays_no_stop() {
    let host = Host::new(1);
    let program = host.work();
    host.configure_monitor(&format!("reclaim.notify = {program:?}"));
    let _monitor = host.monitor();
    let _job = host.tfgpu("run --name brief --time 1s sleep 600").start("");
    host.await_end("brief", "time_limit");
}

#[test]
#[ignore = "needs root"]
fn only_the_owners_terminals_get_the_warning() {
    isolated(|| {
        // The machine's own terminals are out of reach from here on.
        command("mount -t devpts -o newinstance,ptmxmode=666 none /dev/pts").ok();
        let host = Host::installed(1);
        host.configure("monitor.interval = '100ms'");
        let _monitor = host.monitor();
        let mut terminals = ["ann", "bob"].map(|user| {
            let terminal = Terminal::open();
            let owner = add_user(user).uid.as_raw();
            std::os::unix::fs::chown(terminal.path(), Some(owner), None).unwrap();
            let open_end = terminal.writer();
            (terminal, open_end)
        });
        let mut job = tfgpu_as("ann", "run --time 2s --name");
        job.args(["a\u{1b}[2J", "sleep", "600"]).run().fails();

        let shown = terminals[0].0.shown();
        assert_has(&shown, r"(ann/a\u{1b}[2J): it will be stopped in ");
        assert_has(&shown, "tfgpu extend");
        std::io::Write::write_all(&mut terminals[1].1, b"first").unwrap();
        assert_eq!(terminals[1].0.shown(), "first");
    });
}

#[test]
#[ignore = "needs root"]
fn a_user_stays_exempt_while_the_user_database_is_out_of_reach() {
    isolated(|| {
        let host = Host::installed(1);
        host.configure_monitor(
            "reclaim.max_time = '1ms'\nreclaim.notice = '0s'\nreclaim.exempt = '@ann'",
        );
        let without_ann = read("/etc/passwd");
        add_user("ann");
        let _monitor = host.monitor();
        let mut job = tfgpu_as("ann", "run sleep 600").start("");
        until("it runs", || host.leases().len() == 1);
        host.await_samples(2);
        write("/etc/passwd", without_ann);
        host.await_samples(10);
        assert!(job.is_running());
    });
}
