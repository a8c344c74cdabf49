//! A lack of room in words: its main reason, and the ways out.

use super::{ANY_COMMAND, Refusal};
use crate::error::Error;
use crate::model::gpu::GpuLabel;
use crate::model::request::{Key, Request, Share};
use crate::model::units::Bytes;
use crate::placement::decide::waiting_could_help;
use crate::placement::judge::{self, Verdict};
use crate::placement::{Card, Denial};
use crate::text::{self, counted};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

/// The part of a GPU that must be free for it to be suggested as a whole one.
const MOSTLY_FREE: f64 = 0.7;

/// The largest share that one GPU could give.
struct Offer {
    size: Bytes,
    gpu: GpuLabel,
}

impl Refusal<'_> {
    pub(super) fn no_room(&self) -> Error {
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
        if suitable < count && self.cards_with(Verdict::OnlyAlone).next().is_some() {
            return "MIG devices are granted only one at a time".into();
        }
        if suitable == 0 {
            return self.nothing_matches();
        }
        if suitable < count {
            return format!("this host has only {}", counted(suitable, "suitable GPU"));
        }
        if fitting + self.cards_with(Verdict::Awaited).count() >= count {
            return "earlier requests are waiting in the queue".into();
        }
        if suitable - self.cards_with(Verdict::TooLong).count() < count {
            return "maintenance is announced, and the work might not have ended by then".into();
        }
        if let Some(closed) = self.why_closed() {
            return closed;
        }
        if let Some(card) = self.lightly_used() {
            return format!(
                "{} of GPU {} is in use outside tfgpu, which only {} allows",
                card.outside,
                card.gpu.label(),
                self.request.spelling.key(Key::MinFree)
            );
        }
        if fitting > 0 {
            return format!("there is room on only {}", counted(fitting, "GPU"));
        }
        if let Some(best) = self.offers().first() {
            if self.request.is_whole() && self.largest_if_too_small().is_none() {
                return "no GPU is idle".into();
            }
            return format!(
                "the largest share available is {}, on GPU {}",
                best.size, best.gpu
            );
        }
        if let Some(largest) = self.largest_if_too_small() {
            return format!("the largest GPU has only {largest}");
        }
        let is_kept = |card: &Card| {
            card.awaited_by.is_some() && card.room(&self.occupancy.rules) > Bytes::ZERO
        };
        if self.suitable_cards().any(is_kept) {
            return "there is too little room, and it is kept for earlier requests in the queue"
                .into();
        }
        let free = self
            .cards_with(Verdict::LittleFree)
            .map(|card| card.gpu.free());
        match free.max() {
            Some(most) => format!("too little memory is free, at most {most}"),
            None => "no GPU has any room".into(),
        }
    }

    /// The reason names the models, because engines often show only the first line.
    fn nothing_matches(&self) -> String {
        let others = self.cards_with(Verdict::OtherModel);
        let models: BTreeSet<String> = others.map(|card| text::excerpt(&card.gpu.name)).collect();
        let mut why = "no GPU on this host matches the request".to_owned();
        if !models.is_empty() {
            why += &format!(", and its models are {}", text::join(models, ", "));
        }
        why
    }

    /// The size of the largest suitable GPU, if even that one could never hold the request.
    fn largest_if_too_small(&self) -> Option<Bytes> {
        let largest = self.suitable_cards().map(|card| card.gpu.capacity).max()?;
        let mut too_small = self.cards_with(Verdict::CardTooSmall);
        too_small.find(|card| card.gpu.capacity == largest)?;
        Some(largest)
    }

    /// If the admin has closed more of the GPUs that are large enough than the request can spare.
    fn why_closed(&self) -> Option<String> {
        if self.largest_if_too_small().is_some() {
            return None;
        }
        let large_enough =
            self.suitable_cards().count() - self.cards_with(Verdict::CardTooSmall).count();
        let spare = large_enough.checked_sub(self.request.count)?;
        let cordoned: Vec<&Card> = self.cards_with(Verdict::Cordoned).collect();
        let reserved = self.cards_with(Verdict::Reserved).count();
        if cordoned.len() + reserved <= spare {
            return None;
        }
        Some(match (cordoned.as_slice(), reserved) {
            ([only], 0) => format!("GPU {} is cordoned", only.gpu.label()),
            (_, 0) => "the GPUs that it needs are cordoned".into(),
            ([], _) => "the GPUs that it needs are reserved".into(),
            _ => "the GPUs that it needs are cordoned or reserved".into(),
        })
    }

    /// If a little outside use, such as a desktop's display, is all that stops a request for whole
    /// GPUs, this is the fullest of the GPUs that it would get.
    fn lightly_used(&self) -> Option<&Card> {
        let mut used: Vec<&Card> = self.cards_with(Verdict::NotIdle).collect();
        used.retain(|card| {
            let is_mostly_free = card.gpu.free().over(card.gpu.capacity) >= MOSTLY_FREE;
            is_mostly_free && card.claims.is_empty() && card.awaited_by.is_none()
        });
        used.sort_by_key(|card| Reverse(card.gpu.free()));
        let lacking = self
            .request
            .count
            .checked_sub(self.cards_with(Verdict::Fits).count())?;
        used.get(lacking.checked_sub(1)?).copied()
    }

    /// Largest first.
    fn offers(&self) -> Vec<Offer> {
        let min_free = self.request.min_free.unwrap_or_default();
        let mut offers = Vec::new();
        for card in self.suitable_cards() {
            let size = judge::largest_share(card, self.request.owner, &self.occupancy.rules);
            if size > Bytes::ZERO && card.gpu.free() >= min_free {
                let gpu = card.gpu.label();
                offers.push(Offer { size, gpu });
            }
        }
        offers.sort_by_key(|offer| Reverse(offer.size));
        offers
    }

    /// A time limit with which the request would fit, ahead of a waiter or before maintenance.
    fn time_to_start_now(&self) -> Option<Duration> {
        let closed = self
            .cards_with(Verdict::Awaited)
            .chain(self.cards_with(Verdict::TooLong));
        let allowances = Vec::from_iter(closed.filter_map(|card| self.longest_time_on(card)));
        if self.cards_with(Verdict::Fits).count() + allowances.len() < self.request.count {
            return None;
        }
        allowances.into_iter().min()
    }

    fn longest_time_on(&self, card: &Card) -> Option<Duration> {
        // It is rounded down to minutes and less one, so that it still holds once it has been typed.
        let before_maintenance = card.maintenance.as_ref().map(|maintenance| {
            Duration::from_secs((maintenance.left.as_secs() / 60).saturating_sub(1) * 60)
        });
        let ahead_of_waiter = card.waiter_ahead_of(self.request).map(|_| card.backfill);
        let span = before_maintenance
            .into_iter()
            .chain(ahead_of_waiter)
            .min()?;
        let time = self.request.time_to_end_within(span);
        let limited = Request {
            time: Some(time),
            ..self.request.clone()
        };
        (!time.is_zero() && judge::fits(&limited, card, &self.occupancy.rules)).then_some(time)
    }

    fn ways_out(&self) -> String {
        let mut ways = Vec::new();
        if let Some(card) = self.lightly_used() {
            // It is rounded down, so that it still holds when the display's use wavers.
            let free = Bytes::mib(card.gpu.free().whole_mib() / 10 * 9);
            ways.push(format!(
                "add {}",
                self.request.spelling.setting(Key::MinFree, free)
            ));
        }
        // Several GPUs all get the same size, so the smallest of the best ones sets it. Work that needs
        // whole GPUs would only shut others out of what is left of a shared one.
        if let Some(offer) = self.offers().get(self.request.count - 1)
            && !self.request.is_whole()
        {
            ways.push(format!(
                "start now with {}",
                self.request.spelling.setting(Key::Memory, offer.size)
            ));
        }
        if let Some(time) = self.time_to_start_now() {
            let time = humantime::format_duration(time)
                .to_string()
                .replace(' ', "");
            let setting = self.request.spelling.setting(Key::Time, time);
            ways.push(format!("start now with {setting} or less"));
        }
        if waiting_could_help(self.occupancy, self.request, &Denial::NoRoom) {
            ways.push(self.way_to_queue());
        }
        if self.suitable_cards().next().is_none() && self.request.model.is_some() {
            let key = self.request.spelling.key(Key::Model);
            ways.push(format!("give {key} whole words of a model's name"));
        }
        if ways.is_empty() {
            return "ask for less: tfgpu status shows what this host has".into();
        }
        ways.join(", or ")
    }

    pub(super) fn way_to_queue(&self) -> String {
        let flags = self
            .request
            .typed
            .asking()
            .map(|(key, value)| flag(key, value));
        format!(
            "queue with: tfgpu run {} --wait 2h -- {ANY_COMMAND}",
            text::join(flags, " ")
        )
    }
}

/// A setting as it would be typed in a shell.
pub(super) fn flag(key: Key, value: &str) -> String {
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
