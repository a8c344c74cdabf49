//! The answer to one request. A start, the queue, `explain` and the cluster all ask here.

mod enforcing;
#[cfg(test)]
mod tests;

pub use enforcing::HardLimit;

use super::choose::{choose, fits_if};
use super::judge::{Verdict, judge};
use super::quota::{allows, is_within, worth};
use super::{Card, Claimant, Occupancy};
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, GpuLabel, GpuUuid};
use crate::model::lease::{Lease, LeaseId, LimitKind};
use crate::model::request::{Fallback, Request, Selector};
use crate::model::units::Bytes;
use std::collections::BTreeSet;

/// A request, with all that a decision needs to know about whoever makes it.
#[derive(Clone, Copy, Debug)]
pub struct Admission<'a> {
    pub request: &'a Request,
    pub uid: u32,
    pub quota: Option<f64>,
    pub hard_limit: HardLimit,
    pub patience: Patience,
    pub reach: Reach,
    /// The queue or the scheduler chose the CPU fallback. Placing again would jump the queue.
    pub sent_to_cpu: bool,
    /// The lease that a restarting container had. It gets the same GPUs if they still have room.
    pub former: Option<&'a Lease>,
}

impl<'a> Admission<'a> {
    /// For a container that root starts now, with no quota.
    pub fn new(request: &'a Request) -> Self {
        Self {
            request,
            uid: 0,
            quota: None,
            hard_limit: HardLimit::Possible,
            patience: Patience::Spent,
            reach: Reach::ThisHost,
            sent_to_cpu: false,
            former: None,
        }
    }
}

/// Which hosts the request is addressed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Every GPU that it names must be here.
    ThisHost,
    /// A GPU that it names may be on another node.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Cluster,
}

/// How long the applicant can wait for room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// The applicant needs a final answer.
    Spent,
    /// The applicant can wait a moment, for the memory of a job that has just ended.
    Brief,
    /// The applicant will join the queue, if waiting could ever help.
    MayQueue,
    /// The applicant is in the queue, and stays there whatever stops it for now.
    InQueue,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Grant(Placement),
    /// There is no room, and the request allows a start with no GPU.
    UseCpu(Denial),
    /// The applicant should ask again later.
    Wait(Denial),
    Refuse(Denial),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// In PCI order, which is the order that the workload sees.
    pub gpus: Vec<GrantedGpu>,
    pub limit: LimitKind,
}

impl Placement {
    pub fn on_cpu() -> Self {
        Self {
            gpus: Vec::new(),
            limit: LimitKind::Advisory,
        }
    }

    pub fn passed_waiters(&self) -> BTreeSet<LeaseId> {
        self.gpus
            .iter()
            .filter_map(|gpu| gpu.passes.clone())
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct GrantedGpu {
    pub gpu: Gpu,
    pub share: Bytes,
    /// The GPU's room before this grant.
    pub room: Bytes,
    /// The waiter that the GPU was kept for.
    pub passes: Option<LeaseId>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Denial {
    NoRoom,
    /// The figures are in GPUs' worth.
    Quota {
        quota: f64,
        held: f64,
        wanted: f64,
    },
    SentToCpu,
    /// The host requires a hard limit, and the text says why this workload cannot have one.
    WorkloadUnenforceable(&'static str),
    /// The host requires a hard limit, and no GPU that was asked for can have one. This is why the
    /// first cannot.
    GpusUnenforceable(Fault),
    /// Every GPU that was asked for has a fault. This is the first.
    GpusFaulty {
        gpu: GpuLabel,
        fault: Fault,
    },
    /// The share would be too small to use on every GPU that could serve. This is its size.
    ShareTooSmall(Bytes),
    /// The share is to grow by itself, and it could on no GPU that was asked for.
    OnlyFixed,
    UnknownDevice(Selector),
    /// This GPU has vanished, so an index may no longer mean the GPU that it did.
    IndicesUncertain(GpuUuid),
}

impl Denial {
    /// Only a lack of room leads to the CPU fallback. A mistake or a fault is always reported.
    fn is_lack_of_room(&self) -> bool {
        matches!(self, Self::NoRoom | Self::Quota { .. } | Self::SentToCpu)
    }
}

pub fn decide(occupancy: &Occupancy, admission: &Admission) -> Decision {
    let denial = match place(occupancy, admission) {
        Ok(placement) => return Decision::Grant(placement),
        Err(denial) => denial,
    };
    if should_wait(occupancy, admission, &denial) {
        return Decision::Wait(denial);
    }
    if admission.request.fallback == Fallback::Cpu && denial.is_lack_of_room() {
        return Decision::UseCpu(denial);
    }
    Decision::Refuse(denial)
}

fn place(occupancy: &Occupancy, admission: &Admission) -> Result<Placement, Denial> {
    let request = admission.request;
    if admission.sent_to_cpu {
        return Err(Denial::SentToCpu);
    }
    enforcing::check_workload(occupancy, admission)?;
    if admission.reach == Reach::ThisHost {
        check_devices(occupancy, request)?;
    }
    let chosen = choose_former(occupancy, admission).or_else(|| choose_now(occupancy, request));
    check_quota(occupancy, admission, chosen.as_deref())?;
    let chosen = chosen.ok_or_else(|| why_nothing_fits(occupancy, request))?;

    let mut gpus = Vec::new();
    for card in chosen.into_iter().map(|at| &occupancy.cards[at]) {
        gpus.push(GrantedGpu {
            gpu: card.gpu.clone(),
            share: request.share.on(card.gpu.capacity),
            room: card.room(&occupancy.rules),
            passes: card
                .waiter_ahead_of(request)
                .and_then(Claimant::lease)
                .cloned(),
        });
    }
    let limit = enforcing::limit_kind(admission, &occupancy.rules, &gpus)?;
    Ok(Placement { gpus, limit })
}

fn choose_now(occupancy: &Occupancy, request: &Request) -> Option<Vec<usize>> {
    choose(
        request,
        &occupancy.cards,
        &occupancy.links,
        &occupancy.rules,
    )
}

/// On any other GPU, it could take room that a waiter has long been waiting for.
fn choose_former(occupancy: &Occupancy, admission: &Admission) -> Option<Vec<usize>> {
    let uuids = admission.former?.uuids();
    choose_now(occupancy, &admission.request.pinned(&uuids))
}

fn check_devices(occupancy: &Occupancy, request: &Request) -> Result<(), Denial> {
    if let Some(uuid) = &occupancy.vanished
        && request.devices.iter().any(Selector::is_by_index)
    {
        return Err(Denial::IndicesUncertain(uuid.clone()));
    }
    for selector in &request.devices {
        if !occupancy
            .cards
            .iter()
            .any(|card| may_be_meant(&card.gpu, selector))
        {
            return Err(Denial::UnknownDevice(selector.clone()));
        }
    }
    Ok(())
}

fn may_be_meant(gpu: &Gpu, selector: &Selector) -> bool {
    if gpu.uuid.is_known() {
        return selector.may_name(gpu);
    }
    selector.may_match(gpu.index)
}

/// The quota is checked even when nothing fits, because it would stop the request later anyway.
fn check_quota(
    occupancy: &Occupancy,
    admission: &Admission,
    chosen: Option<&[usize]>,
) -> Result<(), Denial> {
    let Some(quota) = admission.quota else {
        return Ok(());
    };
    let wanted = match chosen {
        Some(chosen) => Some(worth(admission.request, chosen, &occupancy.cards)),
        None => worth_on_vacant_host(occupancy, admission.request),
    };
    let held = occupancy.worth_of(admission.uid);
    match wanted {
        Some(wanted) if !allows(Some(quota), held, wanted) => Err(Denial::Quota {
            quota,
            held,
            wanted,
        }),
        _ => Ok(()),
    }
}

fn worth_on_vacant_host(occupancy: &Occupancy, request: &Request) -> Option<f64> {
    let vacate = |card: &Card| {
        let mut vacant = card.vacant();
        if card.is_reserved_for(request) {
            vacant.reserved.clone_from(&card.reserved);
        }
        vacant
    };
    let vacant = Vec::from_iter(occupancy.cards.iter().map(vacate));
    let chosen = choose(request, &vacant, &[], &occupancy.rules)?;
    Some(worth(request, &chosen, &vacant))
}

fn why_nothing_fits(occupancy: &Occupancy, request: &Request) -> Denial {
    let mut asked_for: Vec<(&Gpu, Verdict)> = Vec::new();
    for card in &occupancy.cards {
        match judge(request, card, &occupancy.rules) {
            Verdict::NotAskedFor => {}
            verdict => asked_for.push((&card.gpu, verdict)),
        }
    }
    let mut suitable = asked_for.clone();
    suitable.retain(|(_, verdict)| verdict.is_suitable());

    if let Some(gpu) = first_if_all(&suitable, Verdict::ShareTooSmall) {
        return Denial::ShareTooSmall(request.share.on(gpu.capacity));
    }
    if let Some(gpu) = first_if_all(&asked_for, Verdict::Faulty)
        && let Some(fault) = gpu.fault.clone()
    {
        return Denial::GpusFaulty {
            gpu: gpu.label(),
            fault,
        };
    }
    if suitable.is_empty()
        && asked_for
            .iter()
            .any(|(_, verdict)| *verdict == Verdict::OnlyFixed)
    {
        return Denial::OnlyFixed;
    }
    let without_hard_limit = asked_for
        .iter()
        .find(|(_, verdict)| *verdict == Verdict::Unenforceable);
    match without_hard_limit {
        Some((gpu, _)) if suitable.is_empty() => Denial::GpusUnenforceable(gpu.why_no_hard_limit()),
        _ => Denial::NoRoom,
    }
}

/// The first GPU, if every one has this verdict.
fn first_if_all<'a>(judged: &[(&'a Gpu, Verdict)], expected: Verdict) -> Option<&'a Gpu> {
    if judged.iter().any(|(_, verdict)| *verdict != expected) {
        return None;
    }
    judged.first().map(|(gpu, _)| *gpu)
}

fn should_wait(occupancy: &Occupancy, admission: &Admission, denial: &Denial) -> bool {
    let request = admission.request;
    match admission.patience {
        Patience::Spent => false,
        Patience::Brief => {
            *denial == Denial::NoRoom
                && fits_if(request, &occupancy.cards, &occupancy.rules, Card::settled)
        }
        Patience::MayQueue => waiting_could_help(occupancy, request, denial),
        Patience::InQueue => true,
    }
}

pub(super) fn waiting_could_help(
    occupancy: &Occupancy,
    request: &Request,
    denial: &Denial,
) -> bool {
    match denial {
        Denial::NoRoom => fits_if(request, &occupancy.cards, &occupancy.rules, Card::vacant),
        Denial::Quota { quota, wanted, .. } => {
            // The GPUs that are reserved for it may be the busy ones.
            let at_best = worth_on_vacant_host(occupancy, request).unwrap_or(*wanted);
            is_within(Some(*quota), wanted.min(at_best))
        }
        _ => false,
    }
}
