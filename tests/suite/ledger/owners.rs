//! Whose a lease is, and what its owner may hold.

use crate::support::engines::*;
use crate::support::*;

fn join_group(user: &str, group: &str) {
    add_user(user);
    command("groupadd -f").arg(group).ok();
    command("usermod -aG").args([group, user]).ok();
}

fn quota_of(user: &str) -> Option<f64> {
    let status = json(&tfgpu_as(user, "status --json --mine").ok());
    status["users"][0]["quota"].as_f64()
}

#[test]
#[ignore = "needs root"]
fn a_user_has_their_own_quota_or_else_the_largest_of_their_groups() {
    isolated(|| {
        let host = Host::installed(4);
        host.open_ledger_to_all();
        for (user, group) in [
            ("ann", "students"),
            ("bob", "students"),
            ("bob", "ml.lab"),
            ("john.doe", "ml.lab"),
        ] {
            join_group(user, group);
        }
        host.configure(
            "[quota]\ndefault = 2\n[quota.users]\njohn.doe = 0.5\n\
             [quota.groups]\nstudents = 1\nml.lab = 3\n",
        );
        let quotas = ["ann", "bob", "john.doe", "eve"].map(quota_of);
        assert_eq!(quotas, [1.0, 3.0, 0.5, 2.0].map(Some));
        tfgpu_as("bob", "run --count 3 true").ok();
        let refusal = tfgpu_as("ann", "run --count 2 true").run();
        assert_has(&refusal.exits(exit::NO_ROOM), "ann's quota of 1 GPUs");
    });
}

#[test]
fn the_doctor_names_a_user_or_group_that_does_not_exist() {
    let host = Host::new(1);
    host.configure("[quota.users]\nroot = 1\nnobodie = 1\n[quota.groups]\nroot = 1\nstaf = 1");
    let said = host.tfgpu("doctor").run().stdout;
    assert_has(
        &said,
        "warn users        this host has no nobodie, no @staf\n",
    );
}
