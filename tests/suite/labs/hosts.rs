//! `--hosts`, through a real ssh and sshd. Each of the server's addresses plays one host.

use super::year::{Past, this_hour};
use crate::support::engines::{isolated, scratch};
use crate::support::tmux::Tmux;
use crate::support::*;
use serde_json::{Value, json};

const NAMES: [&str; 5] = ["one", "two", "hung", "old", "odd"];

struct Servers {
    one: Host,
    two: Host,
    _sshd: Background,
}

/// `hung` accepts the login and never answers, and nothing listens on `down`. `old` has the released tfgpu, and
/// `odd` whatever the test writes.
fn servers() -> Servers {
    let [one, two] = [2, 4].map(Host::new);
    systemd::install_tool("sshd");
    let key = scratch("key");
    command("ssh-keygen -q -t ed25519 -f")
        .arg(&key)
        .args(["-N", ""])
        .ok();
    command("useradd --system --non-unique --uid 990 sshd").run();
    std::fs::create_dir_all("/run/sshd").unwrap();
    for (name, host) in [("one", &one), ("two", &two)] {
        let env = format!(
            "TFGPU_CONFIG={:?} XDG_STATE_HOME={:?}",
            host.config_path(),
            host.path("home-state")
        );
        play(name, &format!("{env} exec {TFGPU} \"$@\""));
    }
    play("hung", "exec sleep 600");
    play("old", &format!("exec {:?} \"$@\"", tool("released/tfgpu")));

    let key = key.display();
    let mut server = format!(
        "HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nUsePAM no\nPermitUserRC no\nMaxStartups 100\n"
    );
    let mut client = "Host down\nHostName 127.0.0.99\n".to_owned();
    let mut matches = String::new();
    for (name, number) in NAMES.iter().zip(1..) {
        server += &format!("ListenAddress 127.0.0.{number}\n");
        client += &format!("Host {name}\nHostName 127.0.0.{number}\n");
        // A login often prints something first.
        let shell = format!(
            "printf 'Welcome to {name}'; PATH={}:/usr/bin sh -c \"$SSH_ORIGINAL_COMMAND\"",
            scratch(name).display()
        );
        matches += &format!("Match LocalAddress 127.0.0.{number}\nForceCommand {shell}\n");
    }
    write("/etc/ssh/sshd_config", server + &matches);
    write(
        "/etc/ssh/ssh_config",
        format!(
            "{client}Host *\nIdentityFile {key}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n"
        ),
    );
    let sshd = command("/usr/sbin/sshd -D -e").start("");
    until("sshd listens", || {
        sshd.stderr().matches("Server listening").count() == NAMES.len()
    });
    Servers {
        one,
        two,
        _sshd: sshd,
    }
}

fn play(name: &str, script: &str) {
    write_program(
        scratch(name).join("tfgpu"),
        &format!("#!/bin/sh\n{script}\n"),
    );
}

fn errors(answer: &Value) -> Vec<&str> {
    items(&answer["hosts"])
        .iter()
        .map(|host| host["error"].as_str().unwrap_or(""))
        .collect()
}

#[test]
#[ignore = "needs root and sshd"]
fn every_command_shows_the_hosts_that_answer_and_names_the_one_that_hangs() {
    isolated(|| {
        let Servers { one, two, _sshd } = servers();
        for (host, name, hours) in [(&one, "first", 3), (&two, "second", 4)] {
            Past::of(host).add(host, "ann", 0, this_hour() - hours..this_hour(), 0.5, 0);
            host.submit(&format!("--name {name}"), &host.lasting());
        }
        let here = Host::new(1);
        let page = scratch("page.html");
        let report = format!("report --output {}", page.display());
        let lines = [
            "status",
            "status --json",
            "jobs",
            "jobs --json",
            "usage",
            "usage --json",
            "usage --csv --by gpu",
            &report,
        ];
        let asked = lines.map(|line| here.tfgpu(line).words("--hosts one,hung,two").start(""));
        let [
            status,
            status_json,
            jobs,
            jobs_json,
            usage,
            usage_json,
            csv,
            report,
        ] = asked.map(|asking| {
            let outcome = asking.finish();
            assert_eq!(outcome.status.code(), Some(exit::HOST_FAULT), "{outcome:?}");
            outcome
        });

        const LATE: &str = "it did not answer within 15s";
        for text in [
            &status.stdout,
            &jobs.stdout,
            &usage.stdout,
            &csv.stderr,
            &report.stderr,
            &read(&page),
        ] {
            assert_has(text, LATE);
        }
        assert_has(
            &status.stdout,
            "\none              a share of up to 79.1GiB, or 1 whole GPU\n",
        );
        assert_has(
            &status.stdout,
            "\ntwo              a share of up to 79.1GiB, or 3 whole GPUs\n",
        );
        let [status, jobs, usage] =
            [status_json, jobs_json, usage_json].map(|outcome| json(&outcome.stdout));
        for answer in [&status, &jobs, &usage] {
            assert_eq!(column(&answer["hosts"], "host"), ["one", "hung", "two"]);
            assert_eq!(errors(answer), ["", LATE, ""]);
        }
        assert_eq!(status["hosts"][2]["status"]["leases"][0]["name"], "second");
        assert_eq!(column(&jobs["jobs"], "name"), ["first", "second"]);
        assert_eq!(usage["rows"][0]["promised_hours"], 7.0);
        assert_eq!(usage["hosts"][2]["rows"][0]["promised_hours"], 4.0);
        assert_has(&csv.stdout, &format!("two 0 {},4.0", two.uuid(0)));
        assert_has(&csv.stderr, "two: no monitor is running");
        assert_has(&read(&page), "promised <strong>7.00</strong>");
    });
}

#[test]
#[ignore = "needs root, sshd and tmux"]
fn top_stops_a_job_on_another_host_while_a_third_hangs() {
    isolated(|| {
        let Servers { one, two, _sshd } = servers();
        two.submit("--name far", &format!("echo from afar; {}", two.lasting()));
        let tmux = Tmux::open(&one);
        tmux.enter("TFGPU_HOSTS=one,hung,two,down $tfgpu top --hosts; echo exit=$?");
        tmux.wait_for("1 lease");
        tmux.wait_for("or 2 whole GPUs");
        let screen = tmux.wait_for("Connection refused");
        println!("{screen}");
        assert_has(&screen, "hung  no answer yet");
        tmux.press("l");
        tmux.wait_for("from afar");
        tmux.press("x y");
        tmux.wait_for("0 leases");
        assert_eq!(two.outcomes("far"), ["stopped"]);
        tmux.press("q");
        tmux.wait_for("exit=0");
        assert!(!command("pgrep -x ssh").run().status.success());
    });
}

#[test]
#[ignore = "needs root and sshd"]
fn a_host_that_is_down_or_old_or_odd_is_a_row_that_says_so() {
    isolated(|| {
        let servers = servers();
        let host = &servers.one;
        host.configure("hosts = ['down', 'old', 'odd', 'one']");
        let ask = || json(&host.tfgpu("status --json --hosts").run().stdout);
        let answer = ask();
        let [down, old, lacking, one] = errors(&answer)[..] else {
            panic!("{answer}")
        };
        assert_has(down, "Connection refused");
        assert_has(old, "it has tfgpu 0.1.0, and this host has");
        assert_has(lacking, "not found");
        // Its own list of hosts has not made it ask the others.
        assert_eq!(one, "");

        let version = format!("[ $1 != --version ] || exec {TFGPU} --version");
        for (script, expected) in [
            ("exec yes", "its answer is too long"),
            ("echo '[['", "its answer cannot be read"),
        ] {
            play("odd", &format!("{version}\n{script}"));
            assert_has(errors(&ask())[2], expected);
        }

        Past::of(host).add(host, "ann", 0, this_hour() - 2..this_hour(), 0.5, 0);
        let mut figures = json(&host.tfgpu("report-figures").ok());
        figures["by_user"]["rows"][0]["used_hours"] = 1e8.into();
        figures["timeline"]["gpus"][0]["steps"]["4000000000"] = json!({"user": "ann", "held": 1});
        write(scratch("figures"), figures.to_string());
        play("odd", &format!("{version}\ncat {:?}", scratch("figures")));
        let mut report = host.tfgpu("report --hosts odd,one --output");
        report.arg(scratch("page.html")).ok();

        const ESCAPE: &str = "\u{1b}[2J";
        let lease = json!({"id": ESCAPE, "user": ESCAPE, "name": ESCAPE, "age_seconds": u64::MAX});
        write(
            scratch("answer"),
            json!({"error": ESCAPE, "leases": [lease]}).to_string(),
        );
        play(
            "odd",
            &format!(
                "{version}\ncat {:?}; printf 'tfgpu: \\033[2J' >&2",
                scratch("answer")
            ),
        );
        let shown = host
            .tfgpu("status --hosts odd")
            .env("CLICOLOR_FORCE", "1")
            .run()
            .exits(exit::HOST_FAULT);
        assert_has(&shown, "\\u{1b}[2J");
        assert!(!shown.contains(ESCAPE), "{shown:?}");
    });
}

#[test]
fn this_host_is_asked_without_ssh_and_a_bad_list_is_refused() {
    let host = Host::new(2);
    let own = read("/proc/sys/kernel/hostname");
    let said = host
        .tfgpu("status --json --hosts")
        .arg(own.trim())
        .env("PATH", "")
        .ok();
    assert_eq!(json(&said)["hosts"][0]["status"]["whole_gpus"], 2);
    for (flag, expected) in [
        ("--hosts", "names no host"),
        ("--hosts=-oProxyCommand", "not a host's name"),
    ] {
        let outcome = host
            .tfgpu("status")
            .arg(flag)
            .env_remove("TFGPU_HOSTS")
            .run();
        assert_has(&outcome.exits(exit::INVALID), expected);
    }
}
