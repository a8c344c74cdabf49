//! Each node's status, as the extender counts it.

use super::fleet::Fleet;
use super::node::{Booking, Node};
use super::node_report::Published;
use super::pods::OUR_PODS;
use crate::error::{Context, Result};
use crate::model::lease::{LeaseId, LimitKind, State};
use crate::state::status::{LeaseStatus, ShareStatus, Status};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use std::collections::BTreeMap;

/// By the node's name.
pub async fn read(client: kube::Client, namespace: &str) -> Result<BTreeMap<String, Status>> {
    let mut fleet = Fleet::default();
    let reports = Api::<Lease>::namespaced(client.clone(), namespace)
        .list(&ListParams::default())
        .await;
    for lease in reports.context(format!("list the reports in the namespace {namespace}"))? {
        fleet.publish(&lease.name_any(), Published::of(&lease));
    }
    let pods = Api::<Pod>::all(client)
        .list(&ListParams::default().fields(OUR_PODS))
        .await;
    for pod in pods.context("list the pods")? {
        fleet.observe(&pod);
    }
    let nodes = fleet.nodes().iter();
    Ok(nodes
        .map(|(name, node)| (name.clone(), status(node)))
        .collect())
}

fn status(node: &Node) -> Status {
    let occupancy = node.occupancy();
    let mut status = Status::of_gpus(&occupancy.cards, &occupancy.rules);
    match node.trouble() {
        Some(trouble) => status.error = Some(trouble.to_string()),
        None => status.set_offer(occupancy),
    }
    if let Some(report) = node.report() {
        status.driver = report.driver.clone();
        status.leases = report.leases.clone();
        status.waiters = report.waiters.clone();
    }
    for (uid, booking) in node.bookings() {
        let mut leases = status.leases.iter();
        if !leases.any(|lease| lease.pod.as_ref() == Some(uid)) {
            status.leases.push(as_pending_lease(node, uid, booking));
        }
    }
    status
}

/// Shows a pod that is bound, but has no container with a lease just now.
fn as_pending_lease(node: &Node, uid: &str, booking: &Booking) -> LeaseStatus {
    let request = &booking.demand.request;
    let cards = booking
        .choice
        .iter()
        .flatten()
        .filter_map(|uuid| node.occupancy().card(uuid));
    let gpus = cards.map(|card| ShareStatus {
        floor_bytes: None,
        ceiling_bytes: None,
        uuid: card.gpu.uuid.clone(),
        index: Some(card.gpu.index),
        mig_index: card.gpu.label().mig_index,
        share_bytes: request.share.on(card.gpu.capacity),
        used_bytes: None,
    });
    let start_of_uid: String = uid
        .chars()
        .filter(char::is_ascii_hexdigit)
        .take(LeaseId::LENGTH)
        .collect();
    LeaseStatus {
        id: LeaseId::parse(&start_of_uid).unwrap_or_default(),
        state: State::Pending,
        user: "root".into(),
        name: booking.pod.name.to_string(),
        pod: Some(uid.into()),
        limit: if request.is_whole() {
            LimitKind::Whole
        } else {
            LimitKind::Advisory
        },
        confined: true,
        gpus: gpus.collect(),
        ..LeaseStatus::default()
    }
}
