use super::*;
use crate::testing::seeded;
use proptest::prelude::*;
use serde_json::json;

const DOCKER: &str = include_str!("../../../tests/fixtures/specs/docker-26.json");

fn confined(rules: Value, mounts: Value) -> bool {
    let spec =
        Spec(json!({"process": {}, "mounts": mounts, "linux": {"resources": {"devices": rules}}}));
    spec.is_confined(&Gpus {
        major: Some(195),
        ..Gpus::default()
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

fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    all.push(at.to_owned());
    match value {
        Value::Object(map) => map
            .iter()
            .filter(|(key, _)| *key != "seccomp")
            .for_each(|(k, v)| pointers(v, &format!("{at}/{k}"), all)),
        Value::Array(items) => items
            .iter()
            .take(3)
            .enumerate()
            .for_each(|(i, v)| pointers(v, &format!("{at}/{i}"), all)),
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
