//! What a node tells the cluster. It is kept in a Kubernetes `Lease` that has the node's name.

use crate::error::Result;
use crate::host::config::Config;
use crate::host::gpus::Hardware;
use crate::host::nvml::query::Scope;
use crate::ledger::Ledger;
use crate::ledger::status::{LeaseStatus, Status, WaiterStatus};
use crate::model::gpu::Link;
use crate::model::units::Bytes;
use crate::placement::occupancy::{Books, Reading};
use crate::placement::{Card, Rules};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

pub const ANNOTATION: &str = "tfgpu.report";
const VERSION: u64 = 1;
/// Only those that are listed by name: every lease counts on its cards.
const MOST_LISTED: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub version: u64,
    /// Why the node can take no GPU pod.
    pub error: Option<String>,
    pub driver: Option<String>,
    pub rules: Rules,
    /// As a newcomer finds them, after the node's own queue.
    pub cards: Vec<Card>,
    pub links: Vec<Link>,
    /// For each holder that a claim names, its pod's UID.
    pub pods: Vec<Option<String>>,
    pub leases: Vec<LeaseStatus>,
    pub waiters: Vec<WaiterStatus>,
}

impl Report {
    pub fn failed(why: impl Into<String>) -> Self {
        Self {
            version: VERSION,
            error: Some(why.into()),
            ..Self::default()
        }
    }

    pub fn read(config: Result<Config>) -> Self {
        config
            .and_then(|config| Self::of_host(&config))
            .unwrap_or_else(|error| Self::failed(error.message()))
    }

    fn of_host(config: &Config) -> Result<Self> {
        let hardware = Hardware::find(config)?;
        let inventory = hardware.inventory(
            config,
            Scope {
                links: true,
                make_nodes: true,
                ..Scope::default()
            },
        )?;
        // Without these every start would fail, however much room there is.
        hardware.shared(config, &inventory.driver_version)?;
        let ledger = Ledger::at(&config.state_dir);
        let snapshot = ledger.snapshot()?;
        let reading = Reading::new(config, inventory, &snapshot)?;
        let books = || Books::new(&reading, &snapshot, config.rules(), None);
        let Status {
            driver,
            mut leases,
            mut waiters,
            ..
        } = Status::of(books(), &ledger.me);
        leases.truncate(MOST_LISTED);
        waiters.truncate(MOST_LISTED / 4);
        let Books {
            mut cards,
            leases: holders,
            rules,
            ..
        } = books().after_waiters(u64::MAX);
        for card in &mut cards {
            (card.gpu.processes, card.outsiders) = (None, Vec::new());
        }
        let pods = holders
            .iter()
            .map(|entry| entry.lease.pod.clone())
            .collect();
        Ok(Self {
            version: VERSION,
            error: None,
            driver,
            rules,
            cards,
            links: reading.inventory.links.clone(),
            pods,
            leases,
            waiters,
        })
    }

    /// What must differ for a report to go out before the next heartbeat. Use changes all the time.
    pub fn gist(&self) -> impl PartialEq + use<> {
        let steps = |bytes: Bytes, mib: u64| bytes.whole_mib().div_ceil(mib);
        let card = |card: &Card| {
            let sizes = (
                card.promised(),
                steps(card.extra(&self.rules), 256),
                steps(card.gpu.free(), 4096),
            );
            (
                card.gpu.uuid.clone(),
                card.gpu.fault.clone(),
                card.cordon.clone(),
                card.held_for.is_some(),
                card.gpu.cappable,
                card.is_taken(&self.rules),
                sizes,
            )
        };
        (
            self.error.clone(),
            self.rules,
            self.pods.clone(),
            self.cards.iter().map(card).collect::<Vec<_>>(),
        )
    }

    /// The report in `lease`, and the Unix second at which it goes stale.
    pub fn published(lease: &Lease) -> Option<(Self, i64)> {
        let report = match serde_json::from_str::<Self>(lease.annotations().get(ANNOTATION)?) {
            Ok(report) if report.version == VERSION => report,
            _ => Self::failed("its report is of another format: upgrade the scheduler"),
        };
        let spec = lease.spec.as_ref()?;
        Some((
            report,
            spec.renew_time.as_ref()?.0.as_second() + i64::from(spec.lease_duration_seconds?),
        ))
    }
}
