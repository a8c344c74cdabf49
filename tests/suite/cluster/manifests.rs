//! The files in `packaging/kubernetes`, read without a cluster.

use crate::support::cluster::*;
use crate::support::*;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The objects in some YAML, by kind, namespace and name.
fn objects(yaml: &str) -> BTreeMap<String, Value> {
    let printed = kubernetes("kubectl", "patch --local -f - --type merge -p {} -o json")
        .feed(yaml)
        .ok();
    // Each tool ends the ConfigMap's name with a hash of its own.
    let (_, rest) = printed.split_once("\"tfgpu-scheduler-").unwrap();
    let (hash, _) = rest.split_once('"').unwrap();
    let printed = printed.replace(hash, "HASH");
    let mut objects = BTreeMap::new();
    for object in serde_json::Deserializer::from_str(&printed).into_iter::<Value>() {
        let object = object.unwrap();
        let metadata = &object["metadata"];
        let key = format!(
            "{} {} {}",
            object["kind"], metadata["namespace"], metadata["name"]
        );
        objects.insert(key, object);
    }
    objects
}

fn chart(flags: &str) -> String {
    helm("template tfgpu packaging/kubernetes")
        .words(flags)
        .ok()
}

#[test]
#[ignore = "needs Helm and kubectl"]
fn the_chart_and_the_kustomization_make_the_same_objects() {
    let kustomized = kubernetes("kubectl", "kustomize")
        .arg(repo("packaging/kubernetes"))
        .ok();
    let mut kustomized = objects(&kustomized);
    kustomized.retain(|_, object| object["kind"] != "Namespace");
    let charted = objects(&chart("-n tfgpu --kube-version v1.34.3"));
    assert_eq!(
        Vec::from_iter(charted.keys()),
        Vec::from_iter(kustomized.keys())
    );
    for (key, object) in &charted {
        assert_eq!(object, &kustomized[key], "{key}");
    }
}

#[test]
#[ignore = "needs Helm and kubectl"]
fn the_chart_follows_the_clusters_version_and_the_releases_namespace() {
    let charted = chart(
        "-n gpus --kube-version v1.36.2-gke.100 --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy",
    );
    assert_has(&charted, "kube-scheduler:v1.36.2\n");
    assert_has(&charted, "k8s.io/v1\nkind: MutatingAdmissionPolicy\n");
    let printed = json!(objects(&charted)).to_string();
    assert_has(&printed, "--namespace=gpus");
    assert!(!printed.contains(r#""namespace":"tfgpu""#));
}

#[test]
fn the_chart_and_the_kustomization_name_this_version() {
    let version = env!("CARGO_PKG_VERSION");
    for (file, key) in [
        ("Chart.yaml", "\nversion"),
        ("Chart.yaml", "appVersion"),
        ("kustomization.yaml", "newTag"),
    ] {
        let text = read(repo("packaging/kubernetes").join(file));
        assert_has(&text, &format!("{key}: {version}\n"));
    }
}

#[test]
fn every_image_name_starts_with_its_registry() {
    for (file, before_name) in [
        ("Containerfile", "FROM "),
        ("examples/deployment.yaml", "image: "),
        ("examples/job.yaml", "image: "),
        ("kustomization.yaml", "newName: "),
        ("values.yaml", "repository: "),
    ] {
        let text = read(repo("packaging/kubernetes").join(file));
        assert_has(&text, before_name);
        for rest in text.split(before_name).skip(1) {
            let registry = rest.split(['/', ':', '\n']).next().unwrap();
            assert!(
                registry.contains('.') || registry == "localhost",
                "{file}: {registry}"
            );
        }
    }
}
