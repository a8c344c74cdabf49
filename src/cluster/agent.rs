//! Publishes one node's report.

use super::node_report::{ANNOTATION, Report};
use super::{Host, log};
use crate::error::{Context, Result};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;
use std::time::{Duration, Instant};

const HEARTBEAT: Duration = Duration::from_secs(10);
/// Enough for three missed heartbeats, or one reading that takes all of `nvml_timeout`.
const VALID_FOR: Duration = Duration::from_secs(45);

pub async fn run(
    client: kube::Client,
    namespace: &str,
    node: &str,
    interval: Duration,
    host: &Host,
) -> Result<()> {
    let owner = Api::<Node>::all(client.clone())
        .get_metadata(node)
        .await
        .context(format!("find the node {node}"))?;
    let leases = Api::<Lease>::namespaced(client, namespace);
    let mut sent = None;
    loop {
        let report = survey(host)
            .await
            .unwrap_or_else(|error| Report::failed(error.message()));
        let gist = report.gist();
        if sent
            .as_ref()
            .is_none_or(|(last, at): &(_, Instant)| *last != gist || at.elapsed() >= HEARTBEAT)
        {
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                "metadata": {
                    "name": node,
                    "annotations": {ANNOTATION: json!(report).to_string()},
                    // So that it goes when the node does.
                    "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": owner.metadata.uid}],
                },
                "spec": {
                    "holderIdentity": node,
                    "leaseDurationSeconds": (VALID_FOR + interval).as_secs(),
                    "renewTime": MicroTime(Timestamp::now()),
                },
            });
            let (options, patch) = (
                PatchParams::apply("tfgpu-agent").force(),
                Patch::Apply(lease),
            );
            match tokio::time::timeout(HEARTBEAT, leases.patch_metadata(node, &options, &patch))
                .await
            {
                Ok(Ok(_)) => sent = Some((gist, Instant::now())),
                Ok(Err(error)) => log(format_args!("cannot publish the report: {error}")),
                Err(_) => log("cannot publish the report: the API server does not answer"),
            }
            report.error.iter().for_each(log);
        }
        tokio::time::sleep(interval).await;
    }
}

/// In a process of its own, because reading NVML forks, and this one has threads.
async fn survey(host: &Host) -> Result<Report> {
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command
        .arg("report")
        .arg("--host-root")
        .arg(&host.host_root)
        .kill_on_drop(true);
    command.args(
        host.config
            .iter()
            .flat_map(|path| ["--config".as_ref(), path.as_os_str()]),
    );
    let doing = "read the node";
    serde_json::from_slice(&command.output().await.context(doing)?.stdout).context(doing)
}
