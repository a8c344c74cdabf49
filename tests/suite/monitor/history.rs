//! What `tfgpu history` and `tfgpu usage` say.

mod accounts;

use crate::support::engines::*;
use crate::support::*;
use serde_json::Value;

fn monitored(gpus: u32) -> (Host, Background) {
    let host = Host::new(gpus);
    host.configure_monitor("");
    let monitor = host.monitor();
    (host, monitor)
}

fn names_and_reasons(history: &[Value]) -> Vec<String> {
    let pairs = history.iter().map(|item| {
        let reason = item["reason"].as_str().unwrap_or("running");
        format!("{} {reason}", item["name"].as_str().unwrap())
    });
    pairs.collect()
}

#[test]
fn leases_that_begin_and_end_between_two_samples_are_there_with_why_they_ended() {
    let host = Host::new(2);
    host.tfgpu("monitor --once").ok();

    let short = host.tfgpu("run --detach --name short sleep 0.3").ok();
    host.tfgpu("wait").arg(short.trim()).ok();
    let (spec, process) = host.start("fraction=0.5");
    drop(process);
    host.run_hook(&spec, "poststop", "container", 0).ok();
    let stopped = host.detach("--name stopped --fraction 0.1");
    host.tfgpu("stop").arg(stopped).ok();
    let released = host.detach("--name released --fraction 0.1");
    host.tfgpu("release --force").arg(released).ok();
    host.detach("--name running --fraction 0.1");
    let refused = host
        .tfgpu("run --name refused --count 2 --wait 200ms true")
        .run();
    refused.exits(exit::NO_ROOM);

    host.tfgpu("monitor --once").ok();
    let history = host.history();
    let container = format!("{} finished", spec["hostname"].as_str().unwrap());
    assert_eq!(
        names_and_reasons(&history),
        [
            "short finished",
            &container,
            "stopped stopped",
            "released released",
            "running running",
            "refused refused"
        ]
    );
    assert!(history[0]["seconds"].as_f64().unwrap() >= 0.3);
    assert_eq!(history[1]["gpus"][0]["share_bytes"], 2 * QUARTER_MIB * MIB);
    assert_eq!(history[2]["detail"], format!("by {}", own_user_name()));
    assert!(history[5]["queued_seconds"].as_f64().unwrap() >= 0.2);
    assert_has(
        history[5]["detail"].as_str().unwrap(),
        "no room for 2 whole GPUs",
    );
}

#[test]
fn one_lease_is_shown_with_its_wait_its_peak_and_the_share_to_ask_for() {
    let (mut host, _monitor) = monitored(1);
    let first = host.job("");
    let job = host.job("--wait 5m --name train --fraction 0.5");
    host.await_samples(3);
    drop(first);
    until("it starts", || host.lease_names() == ["train"]);
    host.set_work(0, &[(job.pid(), 80)]);
    for used_mib in [9000, 4000] {
        host.set_processes(0, &[(job.pid(), used_mib)]);
        host.await_samples(3);
    }
    drop(job);

    let item = host.await_end("train", "finished");
    assert_eq!(item["peak_bytes"], 9000 * MIB);
    assert!(item["queued_seconds"].as_f64().unwrap() >= 0.2);
    let mean = item["mean_utilization_percent"].as_u64().unwrap();
    assert!((1..=80).contains(&mean), "{item}");
    let said = host
        .tfgpu("history")
        .arg(&item["id"].as_str().unwrap()[..6])
        .ok();
    for expected in [
        "39.5GiB of GPU 0",
        "Peak       8.7GiB",
        "ask for --memory 11GiB",
    ] {
        assert_has(&said, expected);
    }
}

#[test]
fn the_tables_fit_80_columns_and_keep_names_as_text() {
    let (host, _monitor) = monitored(1);
    let nasty = "'); DROP TABLE leases; --\n\u{1b}[2J";
    host.tfgpu("run --name").args([nasty, "true"]).ok();
    let item = host.await_end(nasty, "finished");
    let one = format!("history {}", item["id"].as_str().unwrap());
    for words in ["history", &one, "usage", "usage --by gpu", "usage --by day"] {
        let said = host.tfgpu(words).ok();
        for line in said.lines() {
            assert!(line.chars().count() <= 80, "{said}");
            assert!(!line.contains(char::is_control), "{said}");
        }
    }
}

#[test]
fn usage_has_bars_only_on_a_terminal_and_the_same_figures_as_csv() {
    let (mut host, monitor) = monitored(1);
    let job = host.job("");
    host.set_processes(0, &[(job.pid(), 1000)]);
    host.set_work(0, &[(job.pid(), 50)]);
    host.await_samples(8);
    drop(monitor);
    host.tfgpu("monitor --once").ok();

    assert!(!host.tfgpu("usage").ok().contains('#'));
    let mut terminal = Terminal::open();
    let mut on_terminal = host.tfgpu("usage");
    on_terminal.stdout(terminal.writer()).output().unwrap();
    assert_has(&terminal.shown(), "##");

    let row = &host.usage("")[0];
    let [promised, used] = ["promised_hours", "used_hours"].map(|key| row[key].as_f64().unwrap());
    assert!(0.0 < used && used <= promised, "{row}");
    let start = format!(
        "outside_hours\n{},{promised:.6},{used:.6},",
        own_user_name()
    );
    assert_has(&host.tfgpu("usage --csv").ok(), &start);
}

#[test]
fn the_json_list_is_laid_out_as_one_document() {
    let host = Host::new(1);
    for _ in 0..3 {
        host.tfgpu("monitor --once").ok();
        let said = host.tfgpu("history --json").ok();
        assert_eq!(said, format!("{:#}\n", json(&said)));
        host.tfgpu("run --count 2 true").run().exits(exit::NO_ROOM);
    }
}

#[test]
fn a_long_history_is_printed_in_less_memory_than_it_takes() {
    const MANY_LARGE_REFUSALS: &str = "
        WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2000)
        INSERT INTO leases SELECT printf('%016x', n), 0, 'root', 'job', '', '[]', '', 0,
            unixepoch() * 1000 - n, 0, 0, 0, 0, NULL, 'refused', hex(zeroblob(10000)), 0, NULL, NULL, NULL, NULL, 0
        FROM numbers";
    const LIMIT: u64 = 32 * MIB;
    let host = Host::new(1);
    host.tfgpu("monitor --once").ok();
    let database = rusqlite::Connection::open(host.path("data/history.db")).unwrap();
    database.execute_batch(MANY_LARGE_REFUSALS).unwrap();
    let mut limited = host.program("prlimit", &format!("--data={LIMIT}"));
    let said = limited.args([TFGPU, "history", "--json"]).ok();
    assert!(said.len() as u64 > LIMIT && said.ends_with("}\n]\n"));
}

#[test]
fn a_mistake_is_answered_with_the_remedy() {
    let host = Host::new(1);
    let said = host.tfgpu("history").run().exits(exit::HOST_FAULT);
    assert_has(&said, "systemctl enable --now tfgpu-monitor");
    host.tfgpu("monitor --once").ok();
    for (words, expected) in [
        ("history abcd", "tfgpu history lists them"),
        ("history a", "nothing has the name or the ID a"),
        ("history --since 7", "write it like 3d"),
        ("usage --by name", "user, group, gpu, day"),
    ] {
        assert_has(&host.tfgpu(words).run().exits(exit::INVALID), expected);
    }
    let _monitor = host.monitor();
    let second = host.tfgpu("monitor --once").run();
    assert_has(&second.exits(exit::HOST_FAULT), "running already");
}

#[test]
fn syslog_gets_one_line_when_a_lease_ends_even_with_no_monitor() {
    let host = Host::new(2);
    let logged = syslog_during(&host, || {
        let (spec, process) = host.start("count=1");
        drop(process);
        for _ in 0..2 {
            host.run_hook(&spec, "poststop", "container", 0).ok();
        }
        let job = host.tfgpu("run --detach --name train true").ok();
        host.tfgpu("wait").arg(job.trim()).ok();
        until("its keeper has told of it", || {
            host.ledger_files_but_resting() == 0
        });
    });
    let ends: Vec<&str> = logged
        .lines()
        .filter(|line| line.contains("ended lease"))
        .collect();
    assert_eq!(ends.len(), 2, "{logged}");
    assert_has(ends[1], " for train after ");
}

#[test]
#[ignore = "needs root"]
fn any_user_reads_history_even_after_the_monitor_was_killed() {
    isolated(|| {
        let host = Host::installed(1);
        host.configure_monitor("");
        let mut strict = host.program("sh", "-c");
        strict.arg("umask 077; tfgpu monitor --once").ok();
        let monitor = host.monitor();
        tfgpu_as("ann", "run --name anns true").ok();
        tfgpu_as("bob", "run --name bobs true").ok();
        host.await_end("bobs", "finished");
        let anns_view = || tfgpu_as("ann", "history --user bob").ok();
        assert_has(&anns_view(), "bobs");
        drop(monitor);
        assert_has(&anns_view(), "bobs");
        assert!(!anns_view().contains("anns"));
        let refusal = tfgpu_as("ann", "monitor --once").run();
        assert_has(&refusal.exits(exit::HOST_FAULT), "only root");
    });
}
