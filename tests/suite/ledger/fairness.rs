//! The order of the queue, among real users.

use crate::support::engines::{isolated, tfgpu_as};
use crate::support::*;

fn submit(user: &str, name: &str, request: &str) -> String {
    let words = format!("run --detach --wait 5m --name {name} {request} sleep 600");
    tfgpu_as(user, &words).ok()
}

fn shared_host(gpus: u32, config: &str) -> Host {
    let host = Host::installed(gpus);
    host.open_ledger_to_all();
    host.configure(config);
    host
}

/// Ann's forty jobs fill the host, but for a fifth of each GPU.
fn after_a_sweep(config: &str) -> Host {
    let host = shared_host(8, config);
    for number in 0..40 {
        submit("ann", &format!("sweep{number}"), "--fraction 0.4");
    }
    assert_eq!(host.waiters().len(), 24);
    host
}

#[test]
#[ignore = "needs root"]
fn a_small_job_does_not_wait_behind_another_users_sweep() {
    isolated(|| {
        let host = after_a_sweep("");
        submit("bob", "small", "--memory 2GiB");
        assert!(host.lease_names().contains(&"small".into()));
        tfgpu_as("bob", "run --memory 2GiB true").ok();
        tfgpu_as("ann", "run --memory 2GiB true")
            .run()
            .exits(exit::NO_ROOM);

        submit("bob", "large", "--fraction 0.4");
        assert_eq!(host.waiters()[..3], ["large", "sweep16", "sweep17"]);
        let mine = json(&tfgpu_as("bob", "status --mine --json").ok());
        assert_eq!(column(&mine["leases"], "name"), ["small"]);
        assert_eq!(column(&mine["waiters"], "name"), ["large"]);
        assert_eq!(column(&mine["users"], "user"), ["bob"]);

        tfgpu_as("ann", "stop --name sweep0").ok();
        until("Bob's job has the room", || host.waiters()[0] == "sweep16");
        assert_eq!(host.waiters().len(), 24);
    });
}

#[test]
#[ignore = "needs root"]
fn users_take_turns_at_one_gpu() {
    isolated(|| {
        let host = shared_host(1, "");
        for name in ["ann0", "ann1", "ann2"] {
            submit("ann", name, "");
        }
        for name in ["bob0", "bob1"] {
            submit("bob", name, "");
        }
        // Ann's second job has waited longest. From then on, whoever has just had a turn comes last.
        for name in ["ann0", "ann1", "bob0", "ann2", "bob1"] {
            until("a job runs", || !host.leases().is_empty());
            assert_eq!(host.lease_names(), [name]);
            host.tfgpu("stop --name").arg(name).ok();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn in_fifo_order_it_does() {
    isolated(|| {
        let host = after_a_sweep("[queue]\norder = 'FIFO'");
        submit("bob", "small", "--memory 2GiB");
        assert_eq!(host.waiters()[24], "small");
    });
}

#[test]
#[ignore = "needs root"]
fn a_large_job_is_not_starved_by_a_user_who_holds_less() {
    isolated(|| {
        let host = shared_host(3, "");
        submit("ann", "notebook", "--count 1");
        submit("bob", "small0", "--memory 2GiB");
        submit("ann", "large", "--count 2");
        submit("bob", "small1", "--memory 2GiB");
        assert_eq!(host.waiters(), ["large"]);

        host.configure("queue.priority_after = '1ms'");
        submit("bob", "late", "--memory 2GiB");
        assert_eq!(host.waiters(), ["large", "late"]);
        tfgpu_as("bob", "stop --name small*").ok();
        until("the large job runs", || host.waiters() == ["late"]);
    });
}

#[test]
#[ignore = "needs root"]
fn an_owner_promotes_a_job_among_their_own_and_root_ahead_of_all() {
    isolated(|| {
        let host = shared_host(1, "");
        let running = submit("ann", "running", "");
        let [_, ann2] = ["ann1", "ann2"].map(|name| submit("ann", name, ""));
        submit("bob", "bob1", "");
        assert_eq!(host.waiters(), ["bob1", "ann1", "ann2"]);

        let said = tfgpu_as("bob", "promote")
            .arg(&ann2)
            .run()
            .exits(exit::HOST_FAULT);
        assert_has(&said, "is not yours");
        let said = tfgpu_as("ann", "promote")
            .arg(&running)
            .run()
            .exits(exit::INVALID);
        assert_has(&said, "is not in the queue");
        assert_has(
            &tfgpu_as("ann", "promote").arg(&ann2).ok(),
            "ahead of your other jobs",
        );
        assert_eq!(host.waiters(), ["bob1", "ann2", "ann1"]);

        assert_has(
            &host.tfgpu("promote").arg(host.id_of("ann1")).ok(),
            "ahead of all others",
        );
        host.tfgpu("stop").arg(running).ok();
        until("the promoted job runs", || host.lease_names() == ["ann1"]);
        assert_eq!(host.waiters(), ["bob1", "ann2"]);
    });
}

#[test]
#[ignore = "needs root"]
fn the_queue_has_a_limit_for_each_user_and_for_all() {
    isolated(|| {
        let host = shared_host(1, "[queue]\nlimit = 3\nlimit-per-user = 2");
        for user in ["ann", "ann", "ann", "bob"] {
            submit(user, "job", "");
        }
        for (user, expected) in [
            ("ann", "ann may have only 2 jobs in the queue"),
            ("bob", "the queue is full, with 3 jobs"),
        ] {
            let said = tfgpu_as(user, "run --wait 5m true")
                .run()
                .exits(exit::NO_ROOM);
            assert_has(&said, expected);
            assert_has(&said, "raise queue.limit");
        }
        assert_eq!(host.waiters().len(), 3);
    });
}
