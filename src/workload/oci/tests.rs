use super::*;
use crate::testing::seeded;
use proptest::prelude::*;
use serde_json::json;

const DOCKER: &str = include_str!("../../../tests/fixtures/specs/docker-26.json");

fn confined(rules: Value, mounts: Value) -> bool {
    let spec =
        Spec(json!({"process": {}, "mounts": mounts, "linux": {"resources": {"devices": rules}}}));
    spec.is_confined(DeviceFacts {
        gpu_major: Some(195),
        rootless: false,
    })
}

#[test]
fn only_a_closed_cgroup_without_the_hosts_dev_confines() {
    let deny = json!({"allow": false, "access": "rwm"});
    let allow = |kind, major: i64, access| json!({"allow": true, "type": kind, "major": major, "access": access});
    assert!(confined(
        json!([
            deny,
            allow("c", -1, "m"),
            allow("b", -1, "rw"),
            allow("c", 136, "rw")
        ]),
        json!([])
    ));
    assert!(confined(json!([allow("a", -1, "rwm"), deny]), json!([])));
    assert!(!confined(json!([deny, allow("c", 195, "rw")]), json!([])));
    assert!(!confined(
        json!([{"allow": true, "access": "rwm"}]),
        json!([])
    ));
    assert!(!confined(json!([]), json!([])));
    assert!(!confined(
        json!([deny]),
        json!([{"source": "/dev/", "destination": "/dev"}])
    ));
}

#[test]
fn other_gpus_go_by_path_or_number_and_other_devices_stay() {
    let device =
        |path, major, minor| json!({"path": path, "type": "c", "major": major, "minor": minor});
    let rule = |major, minor| json!({"allow": true, "type": "c", "major": major, "minor": minor});
    let mut spec = Spec(json!({
        "mounts": [{"source": "/dev/nvidia2", "destination": "/gpu"}, {"source": "/a", "destination": "/a"}],
        "linux": {
            "devices": [
                device("/dev/renamed", 195, 1),
                device("/dev/dri/card1", 226, 1),
                device("/dev/fuse", 10, 229),
            ],
            "resources": {"devices": [rule(195, 1), rule(226, 1), rule(10, 229)]},
        },
    }));
    let mut edits = DeviceEdits::default();
    edits.facts.gpu_major = Some(195);
    edits.foreign_drm.push("/dev/dri/card1".into());
    spec.replace_devices(&edits).unwrap();
    let expected = json!({
        "mounts": [{"source": "/a", "destination": "/a"}],
        "linux": {"devices": [device("/dev/fuse", 10, 229)], "resources": {"devices": [rule(10, 229)]}},
    });
    assert_eq!(spec.0, expected);
}

#[test]
fn undoing_the_edits_leaves_the_engines_mounts_and_hooks() {
    let original = Spec::parse(DOCKER.as_bytes()).unwrap();
    let mut spec = Spec::parse(&crate::testing::edit(DOCKER.as_bytes()).unwrap()).unwrap();
    assert_eq!(
        hooks::lease_in(&spec.0["hooks"]),
        Some(crate::testing::lease_id())
    );
    spec.undo_edits();
    for list in [
        "/mounts",
        "/hooks/prestart",
        "/hooks/createRuntime",
        "/hooks/poststop",
    ] {
        assert_eq!(spec.items(list), original.items(list), "{list}");
    }
}

/// Adds a JSON pointer to each of the value's parts.
fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    all.push(at.to_owned());
    match value {
        Value::Object(map) => {
            for (key, inner) in map.iter().filter(|(key, _)| *key != "seccomp") {
                pointers(inner, &format!("{at}/{key}"), all);
            }
        }
        Value::Array(items) => {
            for (index, inner) in items.iter().take(3).enumerate() {
                pointers(inner, &format!("{at}/{index}"), all);
            }
        }
        _ => {}
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_damaged_spec_is_refused_or_edits_the_same_twice(
        damage in prop::collection::vec(
            (any::<prop::sample::Index>(), r#"null|-1|195|1e400|\[\]|\{\}|\[1\]|"(/dev/nvidia1|/usr|/|PYTHONPATH=:|user|)""#),
            1..4,
        )
    ) {
        let mut root: Value = serde_json::from_str(DOCKER).unwrap();
        for (place, value) in damage {
            let mut all = Vec::new();
            pointers(&root, "", &mut all);
            *root.pointer_mut(place.get::<String>(&all)).unwrap() = serde_json::from_str(&value).unwrap();
        }
        crate::fuzzing::spec(root.to_string().as_bytes());
    }
}
