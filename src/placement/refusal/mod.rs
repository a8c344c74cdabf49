//! Puts a denial into words: why the request does not fit, and what would.

mod no_room;
mod rows;
#[cfg(test)]
mod tests;

use super::decide::waiting_could_help;
use super::judge::{Verdict, judge};
use super::{Card, Denial, Occupancy};
use crate::error::Error;
use crate::model::fault::Fault;
use crate::model::gpu::GpuLabel;
use crate::model::lease::LeaseId;
use crate::model::request::{Key, Request, Share};
use crate::model::units::Bytes;
use crate::text::{clip, counted, excerpt};
use std::collections::BTreeMap;

pub const ONLY_FIXED: &str = "shares change size only where the capping library is ready, and has passed the self-test's step cap-resize";

/// A remedy ends with this if waiting could help. Whoever knows the command may put that in its place.
pub const ANY_COMMAND: &str = "…";

/// The people and processes behind the numbers on the cards. All of it is safe to print.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// The user who asks.
    pub applicant: String,
    /// What that user runs with no lease.
    pub applicants_outsiders: Vec<String>,
    pub leases: BTreeMap<LeaseId, LeaseName>,
    /// By PID.
    pub outsiders: BTreeMap<u32, String>,
}

#[derive(Clone, Debug, Default)]
pub struct LeaseName {
    pub label: String,
    pub age_seconds: u64,
}

pub struct Refusal<'a> {
    pub request: &'a Request,
    pub occupancy: &'a Occupancy,
    pub names: &'a Names,
}

impl Refusal<'_> {
    pub fn error(&self, denial: &Denial) -> Error {
        match denial {
            Denial::NoRoom => self.no_room(),
            Denial::Quota {
                quota,
                held,
                wanted,
            } => Error::no_room(format!(
                "no room in {}'s quota of {}, because {} needs {} and {} is already {}{}",
                self.names.applicant,
                in_gpus(*quota),
                self.request.summary(),
                rounded(*wanted),
                rounded(*held),
                if self.occupancy.counts_queued_worth() {
                    "held or queued"
                } else {
                    "held"
                },
                self.own_outsiders(),
            ))
            .with_remedy(self.quota_remedy(denial)),
            Denial::SentToCpu => Error::no_room("no GPU was set aside for this container")
                .with_remedy("create it again"),
            Denial::WorkloadUnenforceable(why) => {
                limit_required(&Fault::new(*why, "ask for a whole GPU"))
            }
            Denial::GpusUnenforceable(obstacle) => limit_required(obstacle),
            Denial::GpusFaulty { gpu, fault } => self.gpus_faulty(*gpu, fault),
            Denial::ShareTooSmall(share) => self.share_too_small(*share),
            Denial::OnlyFixed => Error::unmet(format!(
                "{} cannot be honoured, because {ONLY_FIXED}",
                self.request.spelling.key(Key::UpTo)
            ))
            .with_remedy("ask for a fixed share, or ask the admin to run tfgpu doctor"),
            Denial::UnknownDevice(selector) => Error::request(format!(
                "{} names {selector}, but this host's {} do not include it",
                self.request.spelling.key(Key::Devices),
                counted(self.occupancy.gpu_count, "GPU")
            ))
            .with_remedy("see nvidia-smi -L"),
            Denial::IndicesUncertain(uuid) => Error::unmet(format!(
                "{} has vanished, so the other GPUs' indices may have changed",
                excerpt(&uuid.0)
            ))
            .with_remedy(format!(
                "give {} a UUID from nvidia-smi -L",
                self.request.spelling.key(Key::Devices)
            )),
        }
    }

    /// The request is what a lease would grow by, on the one card that it names.
    pub fn of_growth(&self, denial: &Denial) -> String {
        match denial {
            Denial::Quota { quota, .. } => format!(
                "that would pass {}'s quota of {}",
                self.names.applicant,
                in_gpus(*quota)
            ),
            _ => {
                let mut cards = self.occupancy.cards.iter();
                let obstacle = cards.find_map(|card| self.obstacle(card));
                obstacle.unwrap_or_else(|| "its GPU cannot be read".into())
            }
        }
    }

    fn verdict(&self, card: &Card) -> Verdict {
        judge(self.request, card, &self.occupancy.rules)
    }

    fn cards_with(&self, verdict: Verdict) -> impl Iterator<Item = &Card> {
        let cards = self.occupancy.cards.iter();
        cards.filter(move |card| self.verdict(card) == verdict)
    }

    fn suitable_cards(&self) -> impl Iterator<Item = &Card> {
        let cards = self.occupancy.cards.iter();
        cards.filter(|card| self.verdict(card).is_suitable())
    }

    /// A user who has no lease would otherwise be told that they hold something, and not what.
    fn own_outsiders(&self) -> String {
        match &self.names.applicants_outsiders[..] {
            [] => String::new(),
            own => format!(
                ", counting what runs with no lease ({})",
                clip(&own.join(", "), 200)
            ),
        }
    }

    fn quota_remedy(&self, denial: &Denial) -> String {
        if waiting_could_help(self.occupancy, self.request, denial) {
            return format!("end a job, or {}", self.way_to_queue());
        }
        "ask for less, or ask the admin for a larger quota".into()
    }

    fn gpus_faulty(&self, gpu: GpuLabel, fault: &Fault) -> Error {
        let has_chosen = self.cards_with(Verdict::NotAskedFor).next().is_some();
        let failure = if has_chosen {
            Error::unmet
        } else {
            Error::host
        };
        let error = failure(format!("no GPU is usable: GPU {gpu} {}", fault.reason))
            .with_remedy(&fault.remedy);
        if self.cards_with(Verdict::Faulty).count() == 1 {
            return error;
        }
        // Each row has its own remedy, so none follows them. The first line must still stand alone.
        failure(error.first_line()).with_details(self.rows())
    }

    fn share_too_small(&self, share: Bytes) -> Error {
        let asked = self.request.summary();
        let least = self.occupancy.rules.least_share().whole_mib();
        let key = if self.request.up_to == Some(Share::Memory(share)) {
            Key::UpTo
        } else {
            Key::Memory
        };
        Error::request(format!(
            "{share} ({asked}) leaves too little beside CUDA's own context"
        ))
        .with_remedy(format!(
            "ask for at least {}MiB",
            self.request.spelling.setting(key, least)
        ))
    }
}

fn in_gpus(worth: f64) -> String {
    if worth == 1.0 {
        return "1 GPU".into();
    }
    format!("{} GPUs", rounded(worth))
}

/// To two places. Adding zero turns -0, which is the sum of no floats, into 0.
fn rounded(worth: f64) -> f64 {
    (worth * 100.0).round() / 100.0 + 0.0
}

fn limit_required(obstacle: &Fault) -> Error {
    Error::unmet(format!(
        "this host requires a hard limit, but {}",
        obstacle.reason
    ))
    .with_remedy(format!(
        "{}, or run sudo tfgpu selftest --save, or set enforce = \"auto\"",
        obstacle.remedy
    ))
}
