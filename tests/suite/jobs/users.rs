//! The submitted jobs of several users.

use crate::support::engines::{add_user, as_user, isolated, scratch, tfgpu_as};
use crate::support::*;
use serde_json::Value;

fn shared_host() -> Host {
    let host = Host::installed(1);
    host.open_ledger_to_all();
    host
}

fn jobs_of(user: &str) -> Value {
    json(&tfgpu_as(user, "jobs --json").ok())
}

/// A running job of root's, and behind it a waiting sweep of each of Ann and Bob.
fn two_waiting_sweeps(host: &Host) -> Background {
    let running = host.job("");
    for user in ["ann", "bob"] {
        tfgpu_as(user, "submit --name sweep --each n=1..5 echo {n}").ok();
    }
    running
}

#[test]
#[ignore = "needs root"]
fn two_users_sweeps_take_turns() {
    isolated(|| {
        let host = shared_host();
        command("install -m 666 /dev/null")
            .arg(scratch("trace"))
            .ok();
        let running = host.job("");
        for user in ["ann", "bob"] {
            let script = format!("echo ${{USER}}{{n}} >>{}", scratch("trace").display());
            tfgpu_as(user, "submit --name sweep --each n=1..3 sh -c")
                .arg(script)
                .ok();
        }
        drop(running);
        for user in ["ann", "bob"] {
            tfgpu_as(user, "wait sweep").ok();
        }
        assert_eq!(
            read(scratch("trace")),
            "ann1\nbob1\nann2\nbob2\nann3\nbob3\n"
        );
    });
}

#[test]
#[ignore = "needs root"]
fn root_stops_one_users_whole_sweep_and_the_owner_learns_why() {
    isolated(|| {
        let host = shared_host();
        let _running = two_waiting_sweeps(&host);
        let said = tfgpu_as("bob", "stop --user ann")
            .run()
            .exits(exit::HOST_FAULT);
        assert_has(&said, "not yours");
        assert_has(
            &host.tfgpu("stop sweep").run().exits(exit::INVALID),
            "several users",
        );

        host.tfgpu("stop --user ann --name sweep --reason maintenance")
            .ok();
        assert_eq!(column(&jobs_of("ann"), "outcome"), ["stopped"; 5]);
        assert_eq!(column(&jobs_of("bob"), "state"), ["waiting"; 5]);
        assert_has(
            &tfgpu_as("ann", "logs sweep:n=5").ok(),
            "by root: maintenance",
        );
        let mut not_anns = command("find");
        assert_eq!(not_anns.arg(scratch("ann")).words("! -user ann").ok(), "");
    });
}

#[test]
#[ignore = "needs root"]
fn on_a_terminal_a_pattern_that_matches_several_users_work_is_confirmed() {
    isolated(|| {
        let host = shared_host();
        let _running = two_waiting_sweeps(&host);
        for (answer, code, state) in [
            ("\n", exit::INVALID, "waiting"),
            ("y\n", exit::DONE, "ended"),
        ] {
            let mut terminal = Terminal::open();
            let mut stop = host.program("sh", "-c");
            stop.arg(format!(
                "exec tfgpu stop --name 'swe*' <{}",
                terminal.path()
            ));
            let stop = stop.start("");
            until("it asks", || {
                stop.stderr().contains("5 of ann's, 5 of bob's")
            });
            terminal.type_in(answer);
            stop.finish().exits(code);
            assert_eq!(column(&jobs_of("bob"), "state"), [state; 5]);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn root_can_name_any_job_of_a_user_whose_runner_is_down() {
    isolated(|| {
        let host = shared_host();
        host.configure_monitor("");
        drop(host.monitor());
        let _running = host.job("");
        let ids = tfgpu_as("ann", "submit --name sweep --each n=1..5 echo {n}").ok();
        tfgpu_as("ann", "submit --name eval --after-any sweep true").ok();
        let runner = host.status()["waiters"][0]["pid"].to_string();
        command("kill -KILL").arg(runner).ok();
        until("her records have gone", || host.waiters().is_empty());
        // Any start clears dead records away.
        host.tfgpu("run true").run().exits(exit::NO_ROOM);

        for job in ["eval", "sweep:n=4", &ids.lines().last().unwrap()[..8]] {
            assert_has(&host.tfgpu("stop").arg(job).ok(), "out of the queue");
        }
        assert_eq!(host.tfgpu("stop --user ann").ok().lines().count(), 3);
        assert_eq!(column(&jobs_of("ann"), "outcome"), ["stopped"; 6]);
    });
}

#[test]
#[ignore = "needs root"]
fn one_submissions_limits_do_not_pass_to_the_next() {
    isolated(|| {
        let host = shared_host();
        let running = host.job("");
        let show = "sh -c 'echo $(nice) $(ulimit -t)'";
        let mut shell = as_user(&add_user("ann"), "sh");
        shell.arg("-ec").arg(format!(
            "(ulimit -t 100; nice -n 19 tfgpu submit --name modest {show}); tfgpu submit --name usual {show}"
        )).ok();
        drop(running);
        let usual = format!("{} unlimited\n", command("nice").ok().trim());
        for (name, expected) in [("modest", "19 100\n"), ("usual", &usual)] {
            let log = tfgpu_as("ann", "logs --follow").arg(name).ok();
            assert!(log.starts_with(expected), "{log}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_job_whose_log_is_write_protected_fails_and_holds_no_other_up() {
    isolated(|| {
        let host = shared_host();
        let running = host.job("");
        for _ in 0..2 {
            tfgpu_as("ann", "submit true").ok();
        }
        command("chmod a-w")
            .arg(jobs_of("ann")[0]["output"].as_str().unwrap())
            .ok();
        drop(running);
        assert_has(
            &tfgpu_as("ann", "wait true").run().fails(),
            "Permission denied",
        );
        assert_eq!(column(&jobs_of("ann"), "outcome"), ["failed", "ok"]);
    });
}
