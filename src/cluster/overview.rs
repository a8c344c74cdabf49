//! `tfgpu-cluster status`: each node's table, as the extender counts it.

use super::fleet::{self, Fleet, Hold, Node};
use super::node_report::Report;
use super::watch::OUR_PODS;
use crate::commands::output as report;
use crate::commands::status::table::{self, Style};
use crate::error::{Context, Result};
use crate::host::users::Identity as Me;
use crate::ledger::status::{GpuStatus, HoldingStatus, LeaseStatus, Status};
use crate::ledger::{LeaseId, Limit, State};
use crate::text;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{Api, ResourceExt, api::ListParams};
use std::collections::BTreeMap;

pub async fn print(client: kube::Client, namespace: &str, json: bool) -> Result<()> {
    let (mut fleet, all) = (Fleet::default(), ListParams::default());
    let reports = Api::<Lease>::namespaced(client.clone(), namespace)
        .list(&all)
        .await;
    for lease in reports.context(format!("list the reports in the namespace {namespace}"))? {
        fleet.publish(&lease.name_any(), Report::published(&lease));
    }
    let pods = Api::<Pod>::all(client)
        .list(&all.fields(OUR_PODS))
        .await
        .context("list the pods")?;
    pods.iter().for_each(|pod| fleet.observe(pod));

    let nodes: BTreeMap<&String, Status> = fleet
        .nodes
        .iter()
        .map(|(name, node)| (name, status(node)))
        .collect();
    let table = |(name, status): (&&String, &Status)| {
        format!(
            "== {} ==\n{}",
            text::plain(name),
            table::render(status, Style::for_stdout())
        )
    };
    report::stdout(if json {
        report::json(&nodes)
    } else if nodes.is_empty() {
        format!("No node reports in the namespace {namespace}: check the DaemonSet tfgpu-agent.\n")
    } else {
        text::join(nodes.iter().map(table), "\n")
    })
}

fn status(node: &Node) -> Status {
    let (
        Report {
            driver,
            rules,
            leases,
            waiters,
            ..
        },
        me,
    ) = (&node.report, Me::current().clone());
    let not_running = node
        .holds
        .iter()
        .filter(|(uid, _)| !leases.iter().any(|lease| lease.pod.as_ref() == Some(uid)));
    let mut status = Status {
        driver: driver.clone(),
        error: node.trouble(fleet::now()).map(String::from),
        gpus: node
            .cards
            .iter()
            .map(|card| GpuStatus::of(card, rules, &me))
            .collect(),
        leases: leases
            .iter()
            .cloned()
            .chain(not_running.map(|(uid, hold)| promised(node, uid, hold)))
            .collect(),
        waiters: waiters.clone(),
        ..Status::default()
    };
    if status.error.is_none() {
        status.offer(&node.cards, rules);
    }
    status
}

/// A pod that is bound, and has no container with a lease just now.
fn promised(node: &Node, uid: &str, hold: &Hold) -> LeaseStatus {
    let request = &hold.demand.request;
    let cards = hold
        .choice
        .iter()
        .flatten()
        .filter_map(|uuid| node.cards.iter().find(|card| card.gpu.uuid == *uuid));
    let gpus = cards.map(|card| HoldingStatus {
        uuid: card.gpu.uuid.clone(),
        index: Some(card.gpu.index),
        share_bytes: request.share.on(card.gpu.capacity),
        used_bytes: None,
    });
    LeaseStatus {
        id: LeaseId::parse(
            &uid.chars()
                .filter(char::is_ascii_hexdigit)
                .take(16)
                .collect::<String>(),
        )
        .unwrap_or_default(),
        state: State::Pending,
        user: "root".into(),
        name: hold.name.clone(),
        pod: Some(uid.into()),
        limit: if request.is_whole() {
            Limit::Whole
        } else {
            Limit::Advisory
        },
        confined: true,
        gpus: gpus.collect(),
        ..LeaseStatus::default()
    }
}
