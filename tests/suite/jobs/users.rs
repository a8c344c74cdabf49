//! The submitted jobs of several users.

use crate::support::engines::{isolated, scratch, tfgpu_as};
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
