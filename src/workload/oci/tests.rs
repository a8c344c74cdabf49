use super::*;
use crate::testing::seeded;
use proptest::prelude::*;

const DOCKER: &str = include_str!("../../../tests/fixtures/specs/docker-26.json");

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
