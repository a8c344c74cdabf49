//! The host at one moment: cards, leases and the queue, and what they say to a request.

use super::attribution::{self, Owners};
use super::queue::{self, Waiter};
use super::refusal::{Case, Names};
use super::{Card, Grant, Rules};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::process;
use crate::host::users::Identity as Me;
use crate::ledger::cordons::Cordons;
use crate::ledger::{Entry, Lease, LeaseId, Life, Snapshot, State};
use crate::model::gpu::{GpuUuid, Inventory};
use crate::model::request::{Request, Selector};
use crate::model::units::Bytes;
use crate::placement;
use crate::text::{counted, excerpt};
use std::collections::BTreeMap;

/// All that is slow to read, and so is read before the lock is taken.
#[derive(Default)]
pub struct Reading {
    pub inventory: Inventory,
    pub cordons: Cordons,
    pub owners: Owners,
}

impl Reading {
    pub fn new(config: &Config, inventory: Inventory, snapshot: &Snapshot) -> Result<Self> {
        let owners = attribution::owners(&inventory.gpus, snapshot);
        Ok(Self {
            inventory,
            cordons: Cordons::read(&config.data_dir)?,
            owners,
        })
    }

    /// The GPUs that a lease holds and that the driver no longer lists at all.
    pub fn vanished<'a>(&self, lease: &'a Lease) -> Vec<&'a GpuUuid> {
        let Some(present) = &self.inventory.uuids else {
            return Vec::new();
        };
        // The GPUs of a record of a newer format are only a guess, and have no capacity.
        let certain = lease
            .gpus
            .iter()
            .filter(|holding| holding.capacity > Bytes::ZERO);
        certain
            .map(|holding| &holding.uuid)
            .filter(|uuid| !present.contains(uuid))
            .collect()
    }

    /// Refuses a request that names a GPU which the host does not have, or an index that may have moved.
    pub fn check_devices(&self, request: &Request, snapshot: &Snapshot) -> Result<()> {
        if request
            .devices
            .iter()
            .any(|selector| matches!(selector, Selector::Indices(..)))
        {
            let mut trusted = snapshot
                .living()
                .filter(|entry| entry.own || entry.lease.uid == 0);
            if let Some(uuid) = trusted.find_map(|entry| self.vanished(&entry.lease).pop()) {
                return Err(Error::host(format!(
                    "{} has vanished, so the other GPUs' indices may have changed: give tfgpu.devices a UUID from \
                     nvidia-smi -L",
                    excerpt(&uuid.0)
                )));
            }
        }
        // A card that gave no UUID could be the one meant.
        let exists = |selector: &&Selector| {
            let unknown = |gpu: &crate::model::gpu::Gpu| {
                gpu.uuid.0.is_empty() && selector.may_match(gpu.index)
            };
            self.inventory
                .gpus
                .iter()
                .any(|gpu| selector.matches(gpu.index, &gpu.uuid.0) || unknown(gpu))
        };
        request.devices.iter().find(|selector| !exists(selector)).map_or(Ok(()), |selector| {
            let has = counted(self.inventory.count as usize, "GPU");
            Err(Error::request(format!(
                "tfgpu.devices names {selector}, but this host's {has} do not include it: see nvidia-smi -L"
            )))
        })
    }
}

pub struct Books<'a> {
    pub reading: &'a Reading,
    /// Living ones, oldest first. Cards name them by position.
    pub leases: Vec<&'a Entry>,
    pub cards: Vec<Card>,
    pub rules: Rules,
    /// Each user's GPUs' worth.
    held: BTreeMap<u32, f64>,
}

pub enum Denial {
    NoRoom,
    Quota { quota: f64, held: f64, wanted: f64 },
}

impl<'a> Books<'a> {
    /// Leaves out `without`: the asker's own place in the queue, or the lease that it takes over.
    pub fn new(
        reading: &'a Reading,
        snapshot: &'a Snapshot,
        rules: Rules,
        without: Option<&LeaseId>,
    ) -> Self {
        let leases: Vec<&Entry> = snapshot
            .living()
            .filter(|entry| Some(&entry.lease.id) != without)
            .collect();
        let card = |gpu: &crate::model::gpu::Gpu| Card {
            cordon: reading.cordons.reason(&gpu.uuid).cloned(),
            ..attribution::account(gpu, &leases, &reading.owners)
        };
        let cards = reading.inventory.gpus.iter().map(card).collect();
        let mut held = BTreeMap::new();
        for entry in &leases {
            *held.entry(entry.lease.uid).or_default() += entry.lease.worth();
        }
        Self {
            reading,
            leases,
            cards,
            rules,
            held,
        }
    }

    /// Lets those go first who joined the queue before `since`. A suspended one could not take its turn.
    pub fn after_waiters(mut self, since: u64) -> Self {
        let waiter = |(holder, entry): (usize, &&Entry)| {
            let Lease {
                state,
                uid,
                quota,
                request,
                ..
            } = &*entry.lease;
            let ahead = *state == State::Waiting
                && entry.lease.since < since
                && entry.life != Life::Stopped;
            Some(Waiter {
                holder,
                request: ahead.then(|| Request::from_typed(request.clone()))?.ok()?,
                uid: *uid,
                quota: *quota,
            })
        };
        let waiters: Vec<Waiter> = self.leases.iter().enumerate().filter_map(waiter).collect();
        let inventory = &self.reading.inventory;
        let whole_host = inventory.gpus.len() == inventory.count as usize;
        queue::serve(
            &waiters,
            &mut self.cards,
            &inventory.links,
            &self.rules,
            &mut self.held,
            whole_host,
        );
        self
    }

    pub fn decide(
        &self,
        request: &Request,
        uid: u32,
        quota: Option<f64>,
    ) -> std::result::Result<Vec<Grant>, Denial> {
        let grants = placement::place(
            request,
            &self.cards,
            &self.reading.inventory.links,
            &self.rules,
        );
        let held = self.held.get(&uid).copied().unwrap_or(0.0);
        if let Some(quota) = quota {
            let wanted = match &grants {
                Some(grants) => Some(placement::worth(grants, &self.cards)),
                None => self.worth_on_vacant_host(request),
            };
            if let Some(wanted) =
                wanted.filter(|wanted| !placement::within(Some(quota), held + wanted))
            {
                return Err(Denial::Quota {
                    quota,
                    held,
                    wanted,
                });
            }
        }
        grants.ok_or(Denial::NoRoom)
    }

    fn worth_on_vacant_host(&self, request: &Request) -> Option<f64> {
        let vacant: Vec<Card> = self.cards.iter().map(Card::vacant).collect();
        let grants = placement::place(request, &vacant, &[], &self.rules)?;
        Some(placement::worth(&grants, &vacant))
    }

    /// Whether waiting could ever help.
    pub fn may_pass(&self, request: &Request, denial: &Denial) -> bool {
        match denial {
            Denial::NoRoom => placement::fits_if(request, &self.cards, &self.rules, Card::vacant),
            Denial::Quota { quota, wanted, .. } => placement::within(Some(*quota), *wanted),
        }
    }

    /// Looks names up, which can be slow, so it belongs outside the lock.
    pub fn with_case<T>(&self, request: &Request, me: &Me, read: impl FnOnce(&Case) -> T) -> T {
        let holder = |at: usize| {
            self.leases
                .get(at)
                .map(|e| (e.lease.label(), e.lease.age()))
                .unwrap_or_default()
        };
        let outsider = |pid| {
            let (user, command) = process_names(pid, me);
            format!("{} (pid {pid}, {})", excerpt(&user), excerpt(&command))
        };
        read(&Case {
            request,
            cards: &self.cards,
            rules: &self.rules,
            names: Names {
                holder: &holder,
                outsider: &outsider,
            },
        })
    }

    pub fn refusal(&self, request: &Request, uid: u32, me: &Me, denial: &Denial) -> Error {
        let Denial::Quota {
            quota,
            held,
            wanted,
        } = denial
        else {
            return self.with_case(request, me, |case| case.error());
        };
        let [quota, held, wanted] =
            [quota, held, wanted].map(|worth| (worth * 100.0).round() / 100.0 + 0.0);
        let remedy = if self.may_pass(request, denial) {
            "end a job, or queue with tfgpu run --wait 2h"
        } else {
            "ask for less, or ask the admin for a larger quota"
        };
        Error::no_room(format!(
            "no room in {}'s quota of {quota} GPUs for {wanted} more ({}), with {held} held: {remedy}",
            excerpt(&crate::host::users::name(uid)),
            request.summary()
        ))
    }
}

/// A process's user and command.
pub fn process_names(pid: u32, _: &Me) -> (String, String) {
    let process = process::describe(pid);
    (process.user, process.command)
}
