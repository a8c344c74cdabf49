//! Puts a denial into words: why the request does not fit, and what would.

mod rows;
#[cfg(test)]
mod tests;

use super::decide::waiting_could_help;
use super::judge::{self, Verdict, judge};
use super::{Card, Denial, Occupancy};
use crate::error::Error;
use crate::model::fault::Fault;
use crate::model::request::{Key, Request, Share};
use crate::model::units::Bytes;
use crate::text::{self, counted, excerpt};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

/// The people and processes behind the numbers on the cards. All of it is safe to print.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// The user who asks.
    pub applicant: String,
    /// In the order of the snapshot's claimants.
    pub leases: Vec<LeaseName>,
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

/// The largest share that one GPU could give.
struct Offer {
    size: Bytes,
    gpu_index: u32,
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
                "no room in {}'s quota of {} GPUs for {} more ({}), with {} {}",
                self.names.applicant,
                rounded(*quota),
                rounded(*wanted),
                self.request.summary(),
                rounded(*held),
                if self.occupancy.counts_queued_worth() {
                    "held or queued earlier"
                } else {
                    "held"
                },
            ))
            .with_remedy(self.quota_remedy(denial)),
            Denial::SentToCpu => Error::no_room("no GPU was set aside for this container")
                .with_remedy("create it afresh"),
            Denial::WorkloadUncappable(why) => {
                cap_required(&Fault::new(*why, "ask for a whole GPU"))
            }
            Denial::GpusUncappable(obstacle) => cap_required(obstacle),
            Denial::GpusFaulty { index, fault } => self.gpus_faulty(*index, fault),
            Denial::ShareTooSmall(share) => self.share_too_small(*share),
            Denial::UnknownDevice(selector) => Error::request(format!(
                "{} names {selector}, but this host's {} do not include it",
                self.request.spelling.key(Key::Devices),
                counted(self.occupancy.gpu_count, "GPU")
            ))
            .with_remedy("see nvidia-smi -L"),
            Denial::IndicesUncertain(uuid) => Error::host(format!(
                "{} has vanished, so the other GPUs' indices may have changed",
                excerpt(&uuid.0)
            ))
            .with_remedy(format!(
                "give {} a UUID from nvidia-smi -L",
                self.request.spelling.key(Key::Devices)
            )),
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

    fn quota_remedy(&self, denial: &Denial) -> &'static str {
        if waiting_could_help(self.occupancy, self.request, denial) {
            return "end a job, or queue with tfgpu run --wait 2h";
        }
        "ask for less, or ask the admin for a larger quota"
    }

    fn gpus_faulty(&self, index: u32, fault: &Fault) -> Error {
        let error = Error::host(format!("no GPU can serve: GPU {index} {}", fault.reason))
            .with_remedy(&fault.remedy);
        if self.cards_with(Verdict::Faulty).count() == 1 {
            return error;
        }
        // Each row has its own remedy, so none follows them. The first line must still stand alone.
        Error::host(error.first_line()).with_details(self.rows())
    }

    fn share_too_small(&self, share: Bytes) -> Error {
        let asked = self.request.summary();
        let least = self.occupancy.rules.least_share().whole_mib();
        Error::request(format!(
            "{share} ({asked}) leaves too little beside CUDA's own context"
        ))
        .with_remedy(format!(
            "ask for at least {}MiB",
            self.request.spelling.setting(Key::Memory, least)
        ))
    }

    fn no_room(&self) -> Error {
        let asked = self.request.summary();
        Error::no_room(format!(
            "no room for {} ({asked}): {}",
            self.wanted(),
            self.shortage()
        ))
        .with_details(self.rows())
        .with_remedy(self.ways_out())
    }

    /// Such as `8GiB on each of 2 GPUs`.
    fn wanted(&self) -> String {
        let count = self.request.count;
        let each = match self.request.share {
            Share::Whole if count == 1 => return "a whole GPU".into(),
            Share::Whole => return format!("{count} whole GPUs"),
            Share::Memory(size) => size.to_string(),
            Share::Fraction(_) => match self.size_on_every_card() {
                Some(size) => size.to_string(),
                None => "that share".into(),
            },
        };
        if count == 1 {
            return each;
        }
        format!("{each} on each of {count} GPUs")
    }

    /// `None` if the share's size differs from GPU to GPU.
    fn size_on_every_card(&self) -> Option<Bytes> {
        let mut sizes: Vec<Bytes> = self
            .suitable_cards()
            .filter(|card| card.gpu.has_known_capacity())
            .map(|card| self.request.share.on(card.gpu.capacity))
            .collect();
        sizes.dedup();
        match sizes[..] {
            [size] => Some(size),
            _ => None,
        }
    }

    /// The main reason for the lack of room.
    fn shortage(&self) -> String {
        let count = self.request.count;
        let suitable = self.suitable_cards().count();
        let fitting = self.cards_with(Verdict::Fits).count();
        if suitable == 0 {
            return "no GPU here matches".into();
        }
        if suitable < count {
            return format!("only {} here could serve", counted(suitable, "GPU"));
        }
        if fitting + self.cards_with(Verdict::Awaited).count() >= count {
            return "earlier requests are waiting in the queue".into();
        }
        if self.cards_with(Verdict::Reserved).count() > suitable - count {
            return "the GPUs that it needs are reserved".into();
        }
        if fitting > 0 {
            return format!("only {} can take it", counted(fitting, "GPU"));
        }
        if let Some(best) = self.offers().first() {
            return format!("the most is {}, on GPU {}", best.size, best.gpu_index);
        }
        if self.cards_with(Verdict::LittleFree).count() >= count {
            return "too little is free".into();
        }
        "no GPU has any room".into()
    }

    /// Largest first.
    fn offers(&self) -> Vec<Offer> {
        let min_free = self.request.min_free.unwrap_or_default();
        let mut offers = Vec::new();
        for card in self.suitable_cards() {
            let size = judge::largest_share(card, self.request.owner, &self.occupancy.rules);
            if size > Bytes::ZERO && card.gpu.free() >= min_free {
                let gpu_index = card.gpu.index;
                offers.push(Offer { size, gpu_index });
            }
        }
        offers.sort_by_key(|offer| Reverse(offer.size));
        offers
    }

    /// The longest time limit with which the request would fit on GPUs that a waiter holds.
    fn time_to_pass_the_queue(&self) -> Option<Duration> {
        let awaited = self.cards_with(Verdict::Awaited).map(|card| card.backfill);
        let allowances: Vec<Duration> = awaited.filter(|time| !time.is_zero()).collect();
        if self.cards_with(Verdict::Fits).count() + allowances.len() < self.request.count {
            return None;
        }
        allowances.into_iter().min()
    }

    fn ways_out(&self) -> String {
        let mut ways = Vec::new();
        // Several GPUs all get the same size, so the smallest of the best ones sets it.
        if let Some(offer) = self.offers().get(self.request.count - 1) {
            ways.push(format!(
                "start now with {}",
                self.request.spelling.setting(Key::Memory, offer.size)
            ));
        }
        if let Some(time) = self.time_to_pass_the_queue() {
            let time = humantime::format_duration(time)
                .to_string()
                .replace(' ', "");
            let setting = self.request.spelling.setting(Key::Time, time);
            ways.push(format!("start now with {setting} or less"));
        }
        if waiting_could_help(self.occupancy, self.request, &Denial::NoRoom) {
            let flags = self
                .request
                .typed
                .asking()
                .map(|(key, value)| flag(key, value));
            ways.push(format!(
                "queue with: tfgpu run {} --wait 2h -- …",
                text::join(flags, " ")
            ));
        }
        if ways.is_empty() {
            return "ask for less: tfgpu status shows what this host has".into();
        }
        ways.join(", or ")
    }
}

/// A setting as it would be typed in a shell.
fn flag(key: Key, value: &str) -> String {
    let needs_no_quotes = value
        .bytes()
        .all(|c| c.is_ascii_alphanumeric() || b".,/%-".contains(&c));
    if needs_no_quotes {
        return format!("--{} {value}", key.name());
    }
    format!(
        "--{} {}",
        key.name(),
        text::shell_quote(&text::plain(value))
    )
}

/// To two places. Adding zero turns -0, which is the sum of no floats, into 0.
fn rounded(worth: f64) -> f64 {
    (worth * 100.0).round() / 100.0 + 0.0
}

fn cap_required(obstacle: &Fault) -> Error {
    Error::host(format!(
        "this host requires a hard limit, but {}",
        obstacle.reason
    ))
    .with_remedy(format!(
        "{}, or run sudo tfgpu selftest --save, or set enforce = \"auto\"",
        obstacle.remedy
    ))
}
