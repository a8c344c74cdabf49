use super::demand::Demand;
use super::fleet::Fleet;
use super::node_report::Report;
use crate::model::units::Bytes;
use crate::placement::Claim;
use crate::testing::cards;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

fn pod(annotations: Value) -> Pod {
    let spec = json!({
        "nodeName": "n",
        "initContainers": [{"name": "side", "restartPolicy": "Always"}, {"name": "init"}, {"name": "fetch"}],
        "containers": [{"name": "main"}, {"name": "logs"}],
    });
    serde_json::from_value(
        json!({"metadata": {"uid": "u", "annotations": annotations}, "spec": spec}),
    )
    .unwrap()
}

#[test]
fn a_pod_needs_a_share_for_each_container_that_can_run_at_once() {
    for (containers, expected) in [
        ("main logs side init fetch", "main+init+fetch logs side"),
        ("init logs", "logs+init"),
        ("init fetch side", "init+fetch side"),
        ("main", "main"),
    ] {
        let demand = Demand::of(&pod(
            json!({"tfgpu.count": "1", "tfgpu.containers": containers}),
        ))
        .unwrap()
        .unwrap();
        assert_eq!(
            demand
                .slots
                .iter()
                .map(|slot| slot.join("+"))
                .collect::<Vec<_>>()
                .join(" "),
            expected
        );
    }
    let misspelt = Demand::of(&pod(
        json!({"tfgpu.count": "1", "tfgpu.containers": "Main"}),
    ));
    assert!(
        misspelt
            .unwrap_err()
            .message()
            .contains("no container Main")
    );
}

#[test]
fn a_pods_lease_and_its_hold_count_once_and_its_overrun_counts_too() {
    let mut report = Report {
        cards: cards(&[8000]),
        pods: vec![Some("u".into()), Some("stranger".into())],
        ..Report::default()
    };
    report.cards[0].claims = vec![
        Claim {
            used: Bytes::mib(3000),
            ..Claim::unused(0, Bytes::mib(2000), false)
        },
        Claim::unused(1, Bytes::mib(1000), false),
    ];
    let (mut fleet, rules) = (Fleet::default(), report.rules);
    let room = |fleet: &Fleet| fleet.nodes["n"].cards[0].room(&rules).whole_mib();
    fleet.publish("n", Some((report.clone(), i64::MAX)));
    assert_eq!(room(&fleet), 4000);
    let mut bound = pod(
        json!({"tfgpu.fraction": "1/4", "tfgpu.containers": "main", "tfgpu.assigned": "main=GPU-0000aaaa"}),
    );
    fleet.observe(&bound);
    assert_eq!(room(&fleet), 4000);

    // Between a container's restarts the node has no lease for it.
    report.cards[0].claims.remove(0);
    fleet.publish("n", Some((report, i64::MAX)));
    assert_eq!(room(&fleet), 5000);
    bound.status = serde_json::from_value(json!({"phase": "Succeeded"})).unwrap();
    fleet.observe(&bound);
    assert_eq!(room(&fleet), 7000);
}

#[test]
fn a_report_of_format_1_reads_whole() {
    let text = include_str!("../../tests/fixtures/report-v1.json");
    assert_eq!(
        json!(serde_json::from_str::<Report>(text).unwrap()),
        serde_json::from_str::<Value>(text).unwrap()
    );
}

#[test]
fn scores_follow_the_policy_and_each_change() {
    let (mut fleet, names) = (
        Fleet::default(),
        ["n", "idle", "stale", "unknown"].map(String::from),
    );
    let report = Report {
        cards: cards(&[8000]),
        ..Report::default()
    };
    for (name, stale_at) in names.iter().zip([i64::MAX, i64::MAX, 1]) {
        fleet.publish(name, Some((report.clone(), stale_at)));
    }
    let half = |policy| {
        pod(
            json!({"tfgpu.fraction": "1/2", "tfgpu.containers": "main", "tfgpu.policy": policy, "tfgpu.assigned": "main=GPU-0000aaaa"}),
        )
    };
    let scores = |fleet: &mut Fleet, policy| {
        format!(
            "{:?}",
            fleet.scores(&names, &Demand::of(&half(policy)).unwrap().unwrap())
        )
    };
    assert_eq!(scores(&mut fleet, "spread"), r#"[("n", 10), ("idle", 10)]"#);
    fleet.observe(&half("spread"));
    assert_eq!(scores(&mut fleet, "spread"), r#"[("n", 5), ("idle", 10)]"#);
    assert_eq!(scores(&mut fleet, "pack"), r#"[("n", 5), ("idle", 0)]"#);
}
