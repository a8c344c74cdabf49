//! `tfgpu top`, in a real terminal.

use crate::support::engines::{isolated, tfgpu_as};
use crate::support::tmux::Tmux;
use crate::support::*;

const RESTORED: &str = "stty -a | grep -o -e ' icanon' -e ' echo ' | tr -d '\\n'; echo";

fn top(host: &Host, flags: &str) -> Tmux {
    let tmux = Tmux::open(host);
    tmux.enter(&format!("$tfgpu {flags}; echo exit=$?"));
    tmux
}

#[track_caller]
fn assert_restored(tmux: &Tmux, exit: &str) {
    tmux.wait_for(exit);
    assert_eq!(
        [tmux.state("alternate_on"), tmux.state("cursor_flag")],
        ["0", "1"]
    );
    tmux.enter(RESTORED);
    tmux.wait_for(" icanon echo");
}

fn child_of(pid: &str) -> String {
    command("pgrep -P").arg(pid).ok().trim().into()
}

#[test]
#[ignore = "needs root and tmux"]
fn three_hundred_leases_and_a_long_queue_are_all_within_reach() {
    isolated(|| {
        let host = Host::installed(8);
        host.open_ledger_to_all();
        for user in ["ann", "bob"] {
            tfgpu_as(
                user,
                &format!("submit --memory 2G --name {user} --each n=1..140 -- sleep 600 0.{{n}}"),
            )
            .ok();
        }
        host.tfgpu("submit --memory 2G --name own --each n=1..20 -- sleep 600 0.{n}")
            .ok();
        until("all have started", || host.leases().len() == 300);
        for number in 1..=60 {
            tfgpu_as("eve", &format!("submit --name wait{number} -- sleep 600")).ok();
        }
        let tmux = top(&host, "top --interval 500ms");
        let screen = tmux.wait_for("300 leases, 0 outsiders, 60 waiting");
        println!("{screen}");
        assert_eq!(
            screen
                .lines()
                .filter(|line| line.contains("31C   61W"))
                .count(),
            8
        );
        assert!(
            screen
                .lines()
                .filter(|line| line.contains("sleep 600"))
                .count()
                >= 11
        );

        tmux.press("NPage NPage NPage");
        until("it has scrolled", || {
            tmux.text().lines().nth(12) != screen.lines().nth(12)
        });
        tmux.press("Tab");
        assert_has(&tmux.wait_for("WAITING"), "wait1 ");
        tmux.press("End");
        assert_has(&tmux.wait_for("wait60"), "WAITING");

        tmux.press("s");
        let by_user = tmux.wait_for("sort: user");
        assert!(
            by_user
                .lines()
                .skip(12)
                .take(11)
                .all(|line| line.contains(" ann ")),
            "{by_user}"
        );
        tmux.press("m");
        assert!(
            !tmux
                .wait_for("Yours: 20 leases, 0 outsiders, 0 waiting")
                .contains(" ann ")
        );

        for (columns, rows) in [(20, 5), (1, 1), (200, 60)] {
            tmux.resize(columns, rows);
        }
        until("all its own are shown", || {
            tmux.text().matches("sleep 600").count() == 20
        });
        tmux.press("q");
        assert_restored(&tmux, "exit=0");
    });
}

#[test]
#[ignore = "needs tmux"]
fn a_job_is_looked_into_and_stopped_only_after_a_yes() {
    let host = Host::new(1);
    let _other = host.job("--fraction 0.25 --name other");
    let script = format!(
        "printf '10%%\\r\\033[31m100%%\\033]0;title\\007\\n'; seq 40; {}",
        host.lasting()
    );
    host.submit("--fraction 0.25 --name train", &script);
    let tmux = top(&host, "status --watch 200ms");
    tmux.wait_for("2 leases");
    tmux.press("Down Enter");
    assert_has(&tmux.wait_for("Command"), "/bin/sh");
    tmux.press("l");
    tmux.wait_for("\n40\n");
    tmux.press("Home");
    tmux.wait_for("\n100%\n1\n");
    assert_ne!(tmux.state("pane_title"), "title");

    tmux.press("x");
    assert_has(&tmux.wait_for("[y/N]"), "/train)");
    tmux.press("Enter");
    tmux.wait_for("Nothing was stopped.");
    assert_eq!(host.lease_names().len(), 2);
    tmux.press("x y");
    tmux.wait_for("1 lease,");
    assert_eq!(host.lease_names(), ["other"]);
    assert_eq!(host.outcomes("train"), ["stopped"]);
}

#[test]
#[ignore = "needs tmux"]
fn with_no_colour_the_bar_still_says_whose_the_memory_is() {
    let mut host = Host::new(1);
    let job = host
        .tfgpu("run --fraction 0.5 --name")
        .args(["a\u{1b}[31m", "sleep", "600"])
        .start("");
    until("it runs", || host.leases().len() == 1);
    let outsider = sleeper();
    host.set_processes(0, &[(job.pid(), 100), (outsider.pid(), 20_000)]);
    let tmux = Tmux::open(&host);
    tmux.enter("NO_COLOR=1 $tfgpu top");
    let screen = tmux.wait_for("OUTSIDE");
    assert_has(&screen, &format!("[{:.4}", own_user_name()));
    assert_has(&screen, "#!!!!!....");
    assert_has(&screen, "a\\u{1b}[31m");
    let styled = tmux.text_with_styles();
    let is_colour = |code: &str| code.starts_with('3') && !code.starts_with("39");
    assert!(!styled.split("\u{1b}[").skip(1).any(is_colour), "{styled}");
}

#[test]
#[ignore = "needs tmux"]
fn a_hung_driver_freezes_nothing() {
    let mut host = Host::new(1);
    let tmux = top(&host, "top --interval 200ms");
    tmux.wait_for("1 whole GPU");
    host.driver_quirk(Quirk::Hangs("Init"));
    tmux.wait_for("so these figures are old");
    tmux.press("s");
    tmux.wait_for("sort: user");
    tmux.press("C-c");
    assert_restored(&tmux, "exit=0");
}

#[test]
#[ignore = "needs tmux"]
fn a_signal_restores_the_terminal_and_a_closed_one_leaves_no_process() {
    let host = Host::new(1);
    for (signal, exit) in [("TERM", "exit=143"), ("HUP", "exit=129")] {
        let tmux = top(&host, "top");
        tmux.wait_for("1 whole GPU");
        command(&format!("kill -{signal}"))
            .arg(child_of(&tmux.state("pane_pid")))
            .ok();
        assert_restored(&tmux, exit);
    }
    let tmux = top(&host, "top --interval 1h");
    tmux.wait_for("1 whole GPU");
    let screen = child_of(&tmux.state("pane_pid"));
    let reader = child_of(&screen);
    drop(tmux);
    let has_ended = |pid| {
        std::fs::read(format!("/proc/{pid}/cmdline"))
            .unwrap_or_default()
            .is_empty()
    };
    until("both have ended", || {
        has_ended(&screen) && has_ended(&reader)
    });
}

#[test]
fn with_no_terminal_it_says_what_to_use() {
    let refusal = Host::new(1).tfgpu("top").run().exits(exit::INVALID);
    assert_has(&refusal, "tfgpu status --watch");
}
