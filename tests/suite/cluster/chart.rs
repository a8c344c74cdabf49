//! `helm install` on a whole cluster, where the agent and the scheduler run as pods.

use crate::support::cluster::*;
use crate::support::engines::*;
use crate::support::scheduling::*;
use crate::support::*;
use serde_json::{Value, json};
use std::path::Path;

/// Gives the node an image that holds one program, as the Containerfile's does.
fn import_image(cluster: &Cluster, name: &str, program: &Path) {
    let file_name = program.file_name().unwrap().to_str().unwrap();
    let root = scratch(file_name);
    let installed = root.join("usr/bin").join(file_name);
    command("install -D").arg(program).arg(&installed).ok();
    // The scheduler links no library, but it needs the same loader.
    copy_dependencies(CLUSTER.as_ref(), &root);
    let (files, image) = (scratch("files.tar"), format!("{file_name}.tar"));
    command("tar -C")
        .arg(&root)
        .arg("-cf")
        .arg(&files)
        .arg(".")
        .ok();

    let podman = Podman::new(4, "runc");
    podman
        .command("import -q --change ENV=PATH=/usr/bin --change USER=65534 --change")
        .arg(format!("ENTRYPOINT=[\"/usr/bin/{file_name}\"]"))
        .arg(&files)
        .arg(name)
        .ok();
    podman
        .command("save -o")
        .arg(scratch(&image))
        .arg(name)
        .ok();
    assert!(cluster.import(&image));
}

/// Installs the chart, and waits until its pods pass their probes.
fn install(cluster: &Cluster) {
    let outcome = cluster
        .helm("install tfgpu packaging/kubernetes -n gpus --create-namespace --wait --timeout 3m")
        .run();
    assert!(
        outcome.status.success(),
        "{}\n{}\n{}",
        outcome.stderr,
        cluster.kubectl("-n gpus events").ok(),
        cluster.output("tfgpu-*", "*")
    );
}

/// A pod that names neither a scheduler nor a RuntimeClass, and tolerates nothing.
fn plain(mut pod: Value) -> Value {
    pod["spec"] = json!({"containers": pod["spec"]["containers"]});
    pod
}

/// Checks that the manual's table has exactly the extender's metrics.
fn assert_documented(page: &str) {
    let rows = manual::table("kubernetes.md", "Monitoring");
    let documented = rows.iter().flat_map(|row| manual::code_spans(&row[0]));
    let served = page
        .lines()
        .filter_map(|line| line.strip_prefix("tfgpu_extender_")?.split(' ').next());
    assert_eq!(Vec::from_iter(documented), Vec::from_iter(served));
}

/// What the scheduler's pod serves at `/metrics` on a port, to the cluster's admin.
fn metrics(cluster: &Cluster, scheme: &str, port: u16) -> String {
    let address = cluster
        .kubectl("-n gpus get endpointslices -l kubernetes.io/service-name=tfgpu-scheduler")
        .words("-o jsonpath={..addresses[0]}")
        .ok();
    command("curl -fsSk --noproxy * --oauth2-bearer test-admin")
        .arg(format!("{scheme}://{address}:{port}/metrics"))
        .ok()
}

#[test]
#[ignore = "needs root, Kubernetes, Helm and containerd"]
fn after_helm_install_one_annotation_is_enough() {
    isolated(|| {
        let host = Host::installed(1);
        let cluster = Cluster::complete().with_node();
        let version = json(&cluster.kubectl("get --raw /version").ok());
        let scheduler = format!(
            "registry.k8s.io/kube-scheduler:{}",
            version["gitVersion"].as_str().unwrap()
        );
        import_image(&cluster, &scheduler, &tool("kubernetes/bin/kube-scheduler"));
        let ours = concat!("localhost/tfgpu-cluster:", env!("CARGO_PKG_VERSION"));
        import_image(&cluster, ours, CLUSTER.as_ref());
        let _default_scheduler = kubernetes(
            "kube-scheduler",
            "--kubeconfig admin --leader-elect=false --secure-port 0",
        )
        .start("");
        cluster
            .kubectl(&format!("label node {NODE} tfgpu=true"))
            .ok();

        install(&cluster);
        cluster
            .kubectl(&format!(
                "taint node {NODE} nvidia.com/gpu=present:NoSchedule"
            ))
            .ok();
        cluster.create(&[
            plain(scheduled("annotated", "fraction=0.25")),
            plain(by_resource("counted", 50, "")),
            plain(scheduled("other", "")),
        ]);

        for (pod, mib) in [("annotated", QUARTER_MIB), ("counted", 2 * QUARTER_MIB)] {
            until("it runs", || {
                cluster.output(pod, "main").contains("TFGPU_LEASE")
            });
            let env = cluster.output(pod, "main");
            assert_has(&env, &format!("TFGPU_GPUS={}\n", host.uuid(0)));
            assert_has(&env, &format!("TFGPU_MEMORY_MIB={mib}\n"));
        }
        let other = &cluster.get("pod other")["spec"];
        assert_eq!(other["schedulerName"], "default-scheduler");
        assert!(other["runtimeClassName"].is_null());

        let page = metrics(&cluster, "http", 10281);
        assert_has(&page, "\ntfgpu_extender_booked_pods 2\n");
        assert_documented(&page);
        let promtool = tool("prometheus/usr/bin/promtool");
        std::process::Command::new(promtool)
            .words("check metrics")
            .feed(&page)
            .ok();
        assert_has(&metrics(&cluster, "https", 10259), "scheduler_pending_pods");
    });
}
