//! A trace's pods, placed by a real kube-scheduler on nodes that exist only in the API.

use super::trace::Trace;
use crate::support::cluster::Cluster;
use crate::support::scheduling::report_lease;
use crate::support::{Run, items, until};
use serde_json::Value;

/// This many pods come at once, so that the scheduler filters some before it has bound the others.
const BURST: usize = 20;

/// The percentage of the GPUs that ends up allocated. The cluster must be scheduling already.
pub fn allocated(cluster: &Cluster, trace: &Trace, seed: u64) -> f64 {
    let mut objects = Vec::new();
    for machine in &trace.machines {
        let report = tfgpu::simulation::report(&machine.model, &machine.capacities_mib());
        objects.extend([machine.node(), report_lease(&machine.name, &report)]);
    }
    cluster.create(&objects);

    let arrivals = trace.arrivals(seed).into_iter().enumerate();
    let named = Vec::from_iter(arrivals.map(|(number, task)| (format!("p{number:05}"), task)));
    let mut milligpus = 0;
    for burst in named.chunks(BURST) {
        cluster.create(&Vec::from_iter(
            burst.iter().map(|(name, task)| task.pod(name, "")),
        ));
        let refused = drop_refused(cluster);
        let placed = burst.iter().filter(|(name, _)| !refused.contains(name));
        milligpus += placed.map(|(_, task)| task.milligpus()).sum::<u64>();
    }
    trace.percent(milligpus)
}

/// Waits until every pod has been tried, and deletes those that are not bound.
fn drop_refused(cluster: &Cluster) -> Vec<String> {
    let was_refused = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    until("every pod has been tried", || {
        let pending = cluster.get("pods --field-selector spec.nodeName=");
        items(&pending["items"]).iter().all(was_refused)
    });
    let deleted = cluster
        .kubectl("delete pods --field-selector spec.nodeName= --wait=false -o name")
        .ok();
    deleted
        .lines()
        .filter_map(|line| Some(line.strip_prefix("pod/")?.to_owned()))
        .collect()
}
