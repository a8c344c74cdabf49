//! The worked examples of `docs/sharing.md`.

use crate::support::engines::{isolated, tfgpu_as};
use crate::support::manual::{code_spans, table};
use crate::support::*;

const GIB_IN_MIB: u64 = 1024;

#[test]
fn the_example_of_room() {
    let mut host = Host::new(1);
    host.change(|scenario| scenario.cards[0].capacity = 80 * GIB_IN_MIB);
    let alice = host.job("--memory 20GiB");
    let bob = host.job("--memory 10GiB");
    let uses = [(alice.pid(), 8), (bob.pid(), 14), (OUTSIDER, 16)];
    host.set_processes(0, &uses.map(|(pid, gib)| (pid, gib * GIB_IN_MIB)));

    assert_eq!(
        host.status()["gpus"][0]["room_bytes"],
        30 * GIB_IN_MIB * MIB
    );
    host.tfgpu("explain --memory 30GiB").ok();
    for refused in ["--memory 40GiB", "--count 1"] {
        host.tfgpu("explain")
            .words(refused)
            .run()
            .exits(exit::NO_ROOM);
    }
}

#[test]
#[ignore = "needs root"]
fn the_example_of_the_queue() {
    isolated(|| {
        let host = Host::installed(2);
        host.open_ledger_to_all();
        let submit = |user: &str, flags: &str| {
            tfgpu_as(user, &format!("run --detach {flags} sleep 600")).ok();
        };
        submit("ann", "--name first");
        submit("carol", "--name carols");
        for (user, jobs) in [("ann", ["a1", "a2", "a3"]), ("bob", ["b1", "b2", "b3"])] {
            for job in jobs {
                submit(user, &format!("--fraction 0.5 --wait 1h --name {job}"));
            }
        }
        let rows = table("sharing.md", "Who goes first");
        let order = Vec::from_iter(rows.iter().flat_map(|row| code_spans(&row[1])));
        assert_eq!(host.waiters(), order);

        host.tfgpu("stop --name carols").ok();
        until("Bob's first two jobs start", || {
            host.lease_names() == ["first", "b1", "b2"]
        });
    });
}
