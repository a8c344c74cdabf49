//! Says why a request does not fit, card by card, and what would.

use super::{Card, Rules, Verdict, judge};
use crate::error::Error;
use crate::model::fault::Fault;
use crate::model::request::{Request, Share};
use crate::model::units::Bytes;
use crate::placement;
use crate::text;
use crate::text::{counted, excerpt};

/// Puts names to the numbers in a card. All that it returns is safe to print.
pub struct Names<'a> {
    /// A holder's label and age in seconds.
    pub holder: &'a dyn Fn(usize) -> (String, u64),
    pub outsider: &'a dyn Fn(u32) -> String,
}

pub struct Case<'a> {
    pub request: &'a Request,
    pub cards: &'a [Card],
    pub rules: &'a Rules,
    pub names: Names<'a>,
}

pub fn cap_required(obstacle: &Fault) -> Error {
    Error::host(format!(
        "this host requires a hard limit, but {obstacle}, or set enforce = \"auto\""
    ))
}

/// A node's report does not carry the reason.
fn why_uncappable(card: &Card) -> Fault {
    let unknown = || {
        Fault::new(
            format!("GPU {} cannot be capped", card.gpu.index),
            "run tfgpu doctor on its host",
        )
    };
    card.gpu.uncappable.clone().unwrap_or_else(unknown)
}

impl Case<'_> {
    fn with(&self, verdict: Verdict) -> impl Iterator<Item = &Card> {
        self.cards
            .iter()
            .filter(move |card| judge(self.request, card, self.rules) == verdict)
    }

    fn asked_for(&self) -> impl Iterator<Item = &Card> {
        self.cards
            .iter()
            .filter(|card| judge(self.request, card, self.rules) != Verdict::NotAskedFor)
    }

    /// The cards that could serve the request, at this size or a smaller one.
    fn suitable(&self) -> impl Iterator<Item = &Card> {
        let unsuitable = [Verdict::Faulty, Verdict::OtherModel, Verdict::Uncappable];
        self.asked_for()
            .filter(move |card| !unsuitable.contains(&judge(self.request, card, self.rules)))
    }

    pub fn error(&self) -> Error {
        let (summary, asked) = (self.request.summary(), self.asked_for().count());
        if let Some(card) = self.with(Verdict::ShareTooSmall).next()
            && self.with(Verdict::ShareTooSmall).count() == self.suitable().count()
        {
            let (share, least) = (
                self.request.share.on(card.gpu.capacity),
                self.rules.least_share(),
            );
            return Error::request(format!(
                "{share} ({summary}) leaves too little beside CUDA's own context: ask for at least tfgpu.memory={}MiB",
                least.whole_mib()
            ));
        }
        if let Some((card, fault)) = self
            .with(Verdict::Faulty)
            .find_map(|card| Some((card, card.gpu.fault.as_ref()?)))
            && self.with(Verdict::Faulty).count() == asked
        {
            let rows = if asked > 1 {
                self.rows()
            } else {
                String::new()
            };
            return Error::host(format!(
                "no GPU can serve: GPU {} {fault}{rows}",
                card.gpu.index
            ));
        }
        if let Some(card) = self.with(Verdict::Uncappable).next()
            && self.suitable().next().is_none()
        {
            return cap_required(&why_uncappable(card));
        }
        Error::no_room(format!(
            "{}{}\n{}",
            self.headline(),
            self.rows(),
            self.remedy()
        ))
    }

    pub fn headline(&self) -> String {
        let count = self.request.count;
        let sized = self
            .suitable()
            .filter(|card| card.gpu.capacity > Bytes::ZERO);
        let mut sizes: Vec<Bytes> = sized
            .map(|card| self.request.share.on(card.gpu.capacity))
            .collect();
        sizes.dedup();
        let each = match (self.request.share, &sizes[..]) {
            (Share::Whole, _) => None,
            (Share::Memory(size), _) | (_, &[size]) => Some(size.to_string()),
            _ => Some("that share".to_owned()),
        };
        let wanted = match (each, count) {
            (None, 1) => "a whole GPU".to_owned(),
            (None, _) => format!("{count} whole GPUs"),
            (Some(each), 1) => each,
            (Some(each), _) => format!("{each} on each of {count} GPUs"),
        };
        let (suitable, fitting) = (self.suitable().count(), self.with(Verdict::Fits).count());
        let why = if suitable == 0 {
            "no GPU here matches".to_owned()
        } else if suitable < count {
            format!("only {} here could serve", counted(suitable, "GPU"))
        } else if fitting + self.with(Verdict::Held).count() >= count {
            "earlier requests are waiting in the queue".to_owned()
        } else if fitting > 0 {
            format!("only {} can take it", counted(fitting, "GPU"))
        } else if let Some((size, card)) = self.offers().first() {
            format!("the most is {size}, on GPU {}", card.gpu.index)
        } else if fitting + self.with(Verdict::LittleFree).count() >= count {
            "too little is free".to_owned()
        } else {
            "no GPU has any room".to_owned()
        };
        format!("no room for {wanted} ({}): {why}", self.request.summary())
    }

    /// The shares on offer, largest first.
    fn offers(&self) -> Vec<(Bytes, &Card)> {
        let free_enough =
            |card: &&Card| card.gpu.free() >= self.request.min_free.unwrap_or_default();
        let mut offers: Vec<_> = self
            .suitable()
            .filter(free_enough)
            .map(|c| (c.on_offer(self.rules), c))
            .collect();
        offers.retain(|(size, _)| *size > Bytes::ZERO);
        offers.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
        offers
    }

    fn remedy(&self) -> String {
        let offers = self.offers();
        let now = offers
            .get(self.request.count - 1)
            .map(|(size, _)| format!("start now with tfgpu.memory={size}"));
        let flag = |(key, value): (&str, &str)| {
            let bare = value
                .bytes()
                .all(|c| c.is_ascii_alphanumeric() || b".,/%-".contains(&c));
            format!(
                "--{key} {}",
                if bare {
                    value.to_owned()
                } else {
                    text::shell_quote(&text::plain(value))
                }
            )
        };
        let queue =
            placement::fits_if(self.request, self.cards, self.rules, Card::vacant).then(|| {
                format!(
                    "queue with: tfgpu run {} --wait 2h -- …",
                    text::join(self.request.asking().map(flag), " ")
                )
            });
        let ways: Vec<String> = now.into_iter().chain(queue).collect();
        if ways.is_empty() {
            "ask for less: tfgpu status shows what this host has".into()
        } else {
            ways.join(", or ")
        }
    }

    /// A line for each card that was asked for, with like neighbours merged. Each starts with a newline.
    pub fn rows(&self) -> String {
        let mut rows: Vec<(u32, u32, (String, String))> = Vec::new();
        for card in self.asked_for() {
            let (index, words) = (card.gpu.index, self.describe(card));
            match rows.last_mut() {
                Some((_, last, same)) if *last + 1 == index && *same == words => *last = index,
                _ => rows.push((index, index, words)),
            }
        }
        let width = rows
            .iter()
            .map(|(_, _, (state, _))| state.len())
            .max()
            .unwrap_or(0);
        let line = |(first, last, (state, detail)): &(u32, u32, (String, String))| {
            let span = if first == last {
                first.to_string()
            } else {
                format!("{first}-{last}")
            };
            format!("\n  GPU {span:<4} {state:<width$}  {detail}")
                .trim_end()
                .to_owned()
        };
        rows.iter().map(line).collect()
    }

    /// A card's state in a word or two, and the reason for it.
    pub fn describe(&self, card: &Card) -> (String, String) {
        let (gpu, room) = (&card.gpu, format!("{} room", card.room(self.rules)));
        let (state, detail) = match judge(self.request, card, self.rules) {
            Verdict::Fits => ("fits", room),
            Verdict::NotAskedFor => ("not asked for", String::new()),
            Verdict::Faulty => (
                "unusable",
                gpu.fault
                    .as_ref()
                    .map(ToString::to_string)
                    .unwrap_or_default(),
            ),
            Verdict::OtherModel => ("other model", excerpt(&gpu.name)),
            Verdict::Uncappable => ("no hard limit", why_uncappable(card).reason),
            Verdict::CardTooSmall => ("too small", format!("it has {} in all", gpu.capacity)),
            Verdict::ShareTooSmall => (
                "share too small",
                format!("the least is {}", self.rules.least_share()),
            ),
            Verdict::Cordoned => (
                "cordoned",
                excerpt(card.cordon.as_deref().unwrap_or_default()),
            ),
            Verdict::Taken if gpu.exclusive => {
                ("taken", format!("exclusive mode: {}", self.users(card)))
            }
            Verdict::Taken => ("taken", self.users(card)),
            Verdict::NotIdle | Verdict::NoRoom => (room.as_str(), self.users(card)),
            Verdict::LittleFree => {
                let needed = placement::free_needed(self.request, card, self.rules);
                return (
                    format!("{} free", gpu.free()),
                    format!("{needed} must be free: {}", self.users(card)),
                );
            }
            Verdict::Held => {
                let (label, age) = (self.names.holder)(card.held_for.unwrap_or_default());
                ("held", format!("for {label}, waiting {}", text::age(age)))
            }
        };
        (state.to_owned(), detail)
    }

    /// Whoever takes more than they booked, else those who booked.
    fn users(&self, card: &Card) -> String {
        let worst = card
            .claims
            .iter()
            .max_by_key(|claim| claim.used - claim.share);
        let over = worst.map_or(Bytes::ZERO, |claim| claim.used - claim.share);
        if let Some(claim) = worst.filter(|_| over > self.rules.idle_below && over >= card.outside)
        {
            return format!(
                "{} is {over} over its share",
                (self.names.holder)(claim.holder).0
            );
        }
        let more = |all: usize, shown: usize| {
            if all > shown {
                format!(" (+{} more)", all - shown)
            } else {
                String::new()
            }
        };
        if card.outside > self.rules.idle_below || card.claims.is_empty() {
            let Some(process) = card.outsiders.first() else {
                return format!("{} is in use outside tfgpu", card.outside);
            };
            let (who, used) = (
                (self.names.outsider)(process.pid),
                process.used.unwrap_or(card.outside),
            );
            return format!(
                "{who} uses {used} outside tfgpu{}",
                more(card.outsiders.len(), 1)
            );
        }
        let holders: Vec<(String, u64)> = card
            .claims
            .iter()
            .take(2)
            .map(|c| (self.names.holder)(c.holder))
            .collect();
        match &holders[..] {
            [(label, age)] => format!("{label}, {}", text::age(*age)),
            _ => {
                text::join(holders.iter().map(|(label, _)| label), ", ")
                    + &more(card.claims.len(), 2)
            }
        }
    }
}
