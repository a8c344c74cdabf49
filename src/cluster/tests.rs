use super::demand::{Choice, Demand};
use super::fleet::Fleet;
use super::node_report::{NodeReport, Published};
use crate::model::gpu::GpuProcess;
use crate::model::lease::{LeaseId, LimitKind};
use crate::model::state::{HostState, Owner};
use crate::model::units::Bytes;
use crate::placement::Claimant;
use crate::testing::{bound, host, uuid};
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
            .to_string()
            .contains("no container Main")
    );
}

fn parsed(stored: &Value) -> NodeReport {
    NodeReport::parse(&stored.to_string(), "n").unwrap()
}

/// The report goes through its JSON, as it does on its way to the extender.
pub fn published(state: &HostState, stale_at: i64) -> Option<Published> {
    let mut report = parsed(&json!(NodeReport::of(state)));
    report.is_default_runtime = true;
    Some(Published { report, stale_at })
}

/// A pod whose main container is assigned to the first GPU of the node "n".
fn assigned_pod(fraction: &str) -> Pod {
    pod(json!({
        "tfgpu.fraction": fraction,
        "tfgpu.containers": "main",
        "tfgpu.assigned": "main=GPU-0000aaaa",
    }))
}

fn demand(pod: &Pod) -> Demand {
    Demand::of(pod).unwrap().unwrap()
}

fn room_mib(fleet: &Fleet) -> u64 {
    fleet.nodes()["n"].occupancy().largest_share().whole_mib()
}

#[test]
fn a_pods_lease_and_its_booking_count_once_and_its_overrun_counts_too() {
    let mut state = host(&[8000]);
    state.snapshot.living = vec![bound(1, 0, 2000), bound(2, 0, 1000)];
    state.snapshot.living[0].lease.pod = Some("u".into());
    state.snapshot.living[1].lease.pod = Some("stranger".into());
    let mut running = state.clone();
    running.inventory.gpus[0].used = Bytes::mib(3000);
    running.inventory.gpus[0].processes = Some(vec![GpuProcess {
        pid: 7,
        used: Some(Bytes::mib(3000)),
        computes: true,
    }]);
    running
        .owners
        .insert(7, Owner::Lease(LeaseId::from_number(1)));

    let mut fleet = Fleet::default();
    fleet.publish("n", published(&running, i64::MAX));
    assert_eq!(room_mib(&fleet), 4000);
    let mut pod = assigned_pod("1/4");
    fleet.observe(&pod);
    assert_eq!(room_mib(&fleet), 4000);

    // Between a container's restarts, the node has no lease for it.
    state.snapshot.living.remove(0);
    fleet.publish("n", published(&state, i64::MAX));
    assert_eq!(room_mib(&fleet), 5000);
    pod.status = serde_json::from_value(json!({"phase": "Succeeded"})).unwrap();
    fleet.observe(&pod);
    assert_eq!(room_mib(&fleet), 7000);
}

#[test]
fn a_capped_lease_is_reported_as_capped() {
    let mut state = host(&[8000]);
    state.inventory.gpus[0].library_ready = true;
    state.snapshot.living = vec![bound(1, 0, 2000)];
    state.snapshot.living[0].lease.limit = LimitKind::Capped;
    let report = json!(NodeReport::of(&state));
    assert_eq!(report["leases"][0]["limit"], "capped");
    assert!(parsed(&report).occupancy().cards[0].gpu.can_enforce());
}

fn stored_report() -> Value {
    serde_json::from_str(include_str!("../../tests/fixtures/report-v1.json")).unwrap()
}

#[test]
fn a_report_of_format_1_reads_whole() {
    let mut expected = stored_report();
    expected["is_default_runtime"] = false.into();
    expected["waiters"][0]["jobs"] = 1.into();
    expected["leases"][0]["command"] = Value::Null;
    expected["leases"][0]["exempt"] = false.into();
    // These two fields never held anything.
    let card = expected["cards"][0].as_object_mut().unwrap();
    assert_eq!(card.remove("outsiders"), Some(json!([])));
    let gpu = card["gpu"].as_object_mut().unwrap();
    assert_eq!(gpu.remove("processes"), Some(Value::Null));
    assert_eq!(json!(parsed(&stored_report())), expected);
}

#[test]
fn the_rules_links_and_pods_that_each_release_reported_are_kept() {
    for text in [
        include_str!("../../tests/fixtures/stored/e737293/report/report.json"),
        include_str!("../../tests/fixtures/stored/ddffc2b/report/report.json"),
    ] {
        let stored: Value = serde_json::from_str(text).unwrap();
        let read = json!(parsed(&stored));
        for field in ["rules", "links", "pods"] {
            assert!(!stored[field].is_null(), "{field}");
            assert_eq!(read[field], stored[field]);
        }
        assert_eq!(
            read["is_default_runtime"],
            stored["is_default_runtime"] == true
        );
    }
}

#[test]
fn a_lease_that_a_stored_report_lists_apart_as_capped_is_capped() {
    let mut stored = stored_report();
    stored["capped"] = json!([stored["leases"][0]["id"]]);
    assert_eq!(parsed(&stored).leases[0].limit, LimitKind::Capped);
}

#[test]
fn a_card_of_format_1_is_the_same_after_a_round_trip_through_the_internal_types() {
    let report = parsed(&stored_report());
    let mut card = report.occupancy().cards.remove(0);
    assert_eq!(card.claims[0].claimant, Claimant::Pod("7c1e".into()));
    let records = [
        crate::testing::bound(1, 0, 1),
        crate::testing::waiting(2, "count=1"),
    ];
    card.claims[0].claimant = Claimant::of(&records[0].lease);
    assert_eq!(card.awaited_by, Some(Claimant::Unnamed));
    card.awaited_by = Some(Claimant::of(&records[1].lease));
    let card = super::wire::WireCard::of(card, &records);
    assert_eq!(json!(card), json!(report)["cards"][0]);
}

#[test]
fn an_edited_annotation_frees_no_room_even_for_an_extender_that_starts_later() {
    let mut state = host(&[8000]);
    let mut fleet = Fleet::default();
    fleet.publish("n", published(&state, i64::MAX));
    fleet.observe(&assigned_pod("0.9"));
    let edited = assigned_pod("0.1");
    fleet.observe(&edited);
    assert_eq!(room_mib(&fleet), 800);

    state.snapshot.living = vec![bound(1, 0, 7200)];
    state.snapshot.living[0].lease.pod = Some("u".into());
    let mut later = Fleet::default();
    later.publish("n", published(&state, i64::MAX));
    later.observe(&edited);
    assert_eq!(room_mib(&later), 800);
}

fn place(fleet: &Fleet, demand: &Demand) -> Option<Choice> {
    demand.place(fleet.nodes()["n"].occupancy()).ok()
}

#[test]
fn a_node_that_requires_enforced_shares_and_cannot_enforce_one_gets_no_share() {
    let mut state = host(&[8000]);
    state.rules.must_enforce = true;
    let mut fleet = Fleet::default();
    fleet.publish("n", published(&state, i64::MAX));
    let share = demand(&assigned_pod("1/4"));
    assert_eq!(place(&fleet, &share), None);
    assert!(
        share
            .refusal(fleet.nodes()["n"].occupancy())
            .summary
            .starts_with("this host requires a hard limit")
    );
    assert!(place(&fleet, &demand(&assigned_pod("1"))).is_some());

    state.inventory.gpus[0].hard_limit_ready = true;
    fleet.publish("n", published(&state, i64::MAX));
    assert!(place(&fleet, &share).is_some());
}

#[test]
fn a_pods_list_of_gpus_may_name_those_of_other_nodes() {
    let mut fleet = Fleet::default();
    fleet.publish("n", published(&host(&[8000, 8000]), i64::MAX));
    for (devices, expected) in [
        ("1 7", Some(uuid(1))),
        ("GPU-ffff GPU-0000", Some(uuid(0))),
        ("7", None),
    ] {
        let pod = pod(json!({"tfgpu.devices": devices, "tfgpu.containers": "main"}));
        let choice = place(&fleet, &demand(&pod));
        assert_eq!(choice, expected.map(|gpu| vec![vec![gpu]]), "{devices}");
    }
}
