//! One line for each GPU that a request asked for: its state, and who causes that.

use super::{LeaseName, Refusal};
use crate::model::gpu::GpuLabel;
use crate::placement::judge::{Verdict, free_needed};
use crate::placement::{Card, Claimant};
use crate::text::{self, excerpt};

const MOST_LEASES_NAMED: usize = 2;

#[derive(PartialEq)]
struct Description {
    /// A word or two.
    state: String,
    reason: String,
}

/// Neighbouring GPUs with the same description.
struct Row {
    first: GpuLabel,
    last: GpuLabel,
    description: Description,
}

impl Row {
    fn render(&self, state_width: usize) -> String {
        let indices = if self.first == self.last {
            self.first.to_string()
        } else {
            format!("{}-{}", self.first, self.last)
        };
        let Description { state, reason } = &self.description;
        let line = format!("GPU {indices:<4} {state:<state_width$}  {reason}");
        line.trim_end().to_owned()
    }
}

impl Refusal<'_> {
    pub fn rows(&self) -> Vec<String> {
        let mut rows: Vec<Row> = Vec::new();
        for card in &self.occupancy.cards {
            let label = card.gpu.label();
            let Some(description) = self.describe(card) else {
                continue;
            };
            match rows.last_mut() {
                Some(row) if label.follows(row.last) && row.description == description => {
                    row.last = label
                }
                _ => rows.push(Row {
                    first: label,
                    last: label,
                    description,
                }),
            }
        }
        let widths = rows.iter().map(|row| row.description.state.len());
        let width = widths.max().unwrap_or(0);
        rows.iter().map(|row| row.render(width)).collect()
    }

    /// The card's row as a clause.
    pub(super) fn obstacle(&self, card: &Card) -> Option<String> {
        let Description { state, reason } = self.describe(card)?;
        let label = card.gpu.label();
        Some(match self.verdict(card) {
            Verdict::Cordoned if reason.is_empty() => format!("GPU {label} is {state}"),
            Verdict::Faulty | Verdict::Cordoned | Verdict::Reserved | Verdict::Taken => {
                format!("GPU {label} is {state} ({reason})")
            }
            Verdict::Awaited => format!("GPU {label} is {state} {reason}"),
            _ => {
                let room = card.room(&self.occupancy.rules);
                format!(
                    "GPU {label} has only {room} more room ({})",
                    self.occupants(card)
                )
            }
        })
    }

    /// `None` for a GPU that was not asked for.
    fn describe(&self, card: &Card) -> Option<Description> {
        let gpu = &card.gpu;
        let rules = &self.occupancy.rules;
        let room = format!("{} room", card.room(rules));
        let free = format!("{} free", gpu.free());
        let (state, reason) = match self.verdict(card) {
            Verdict::NotAskedFor => return None,
            Verdict::Fits => ("fits", room),
            Verdict::Faulty => ("unusable", gpu.fault.as_ref()?.to_string()),
            Verdict::OtherModel => ("other model", excerpt(&gpu.name)),
            Verdict::OnlyAlone => (
                "MIG device",
                "it cannot be combined with another GPU".into(),
            ),
            Verdict::Unenforceable => ("no hard limit", gpu.why_no_hard_limit().reason),
            Verdict::OnlyFixed => ("fixed shares only", String::new()),
            Verdict::CardTooSmall => ("too small", format!("it has only {}", gpu.capacity)),
            Verdict::ShareTooSmall => (
                "share too small",
                format!("the smallest share is {}", rules.least_share()),
            ),
            Verdict::Cordoned => (
                "cordoned",
                excerpt(card.cordon.as_deref().unwrap_or_default()),
            ),
            Verdict::TooLong => ("maintenance", card.maintenance.clone()?.description),
            Verdict::Reserved => ("reserved", card.reserved.clone()?.description),
            Verdict::Taken if gpu.exclusive => {
                ("taken", format!("exclusive mode: {}", self.occupants(card)))
            }
            Verdict::Taken => ("taken", self.occupants(card)),
            Verdict::NotIdle | Verdict::NoRoom => (room.as_str(), self.occupants(card)),
            Verdict::LittleFree => {
                let needed = free_needed(self.request, card, rules);
                (
                    free.as_str(),
                    format!("{needed} must be free: {}", self.occupants(card)),
                )
            }
            Verdict::Awaited => {
                let waiter = self.lease_name(card.awaited_by.as_ref()?);
                let age = text::age(waiter.age_seconds);
                ("held", format!("for {}, waiting {age}", waiter.label))
            }
        };
        let state = state.to_owned();
        Some(Description { state, reason })
    }

    fn lease_name(&self, claimant: &Claimant) -> LeaseName {
        let name = claimant.lease().and_then(|id| self.names.leases.get(id));
        name.cloned().unwrap_or_default()
    }

    /// Names whoever takes more than they were given, or else those who have leases.
    fn occupants(&self, card: &Card) -> String {
        let slight = self.occupancy.rules.idle_below;
        if let Some(worst) = card.claims.iter().max_by_key(|claim| claim.overrun())
            && worst.overrun() > slight
            && worst.overrun() >= card.outside
        {
            let label = self.lease_name(&worst.claimant).label;
            return format!("{label} is {} over its share", worst.overrun());
        }
        if card.outside > slight || card.claims.is_empty() {
            return self.outside_use(card);
        }
        self.leases_on(card)
    }

    fn outside_use(&self, card: &Card) -> String {
        let Some(largest) = card.outsiders.first() else {
            return format!("{} is in use outside tfgpu", card.outside);
        };
        let who = self
            .names
            .outsiders
            .get(&largest.pid)
            .cloned()
            .unwrap_or_default();
        let used = largest.used.unwrap_or(card.outside);
        let others = and_more(card.outsiders.len() - 1);
        format!("{who} uses {used} outside tfgpu{others}")
    }

    fn leases_on(&self, card: &Card) -> String {
        if let [only] = &card.claims[..] {
            let name = self.lease_name(&only.claimant);
            return format!("{}, {}", name.label, text::age(name.age_seconds));
        }
        let named = card.claims.iter().take(MOST_LEASES_NAMED);
        let labels = text::join(
            named.map(|claim| self.lease_name(&claim.claimant).label),
            ", ",
        );
        labels + &and_more(card.claims.len().saturating_sub(MOST_LEASES_NAMED))
    }
}

fn and_more(count: usize) -> String {
    if count == 0 {
        return String::new();
    }
    format!(" (+{count} more)")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::rules::Rules;
    use crate::model::units::Bytes;
    use crate::placement::{Names, Occupancy};
    use crate::testing::{cards, lease_id, request, use_outside};

    type Change = fn(&mut Card);

    fn row(text: &str, change: Change) -> String {
        let mut cards = cards(&[8192]);
        change(&mut cards[0]);
        let ann = LeaseName {
            label: "ann/train".into(),
            age_seconds: 60,
        };
        let refusal = Refusal {
            request: &request(text),
            occupancy: &Occupancy::of_cards(cards, Vec::new(), Rules::default()),
            names: &Names {
                leases: [(lease_id(), ann)].into(),
                ..Names::default()
            },
        };
        refusal.rows().concat()
    }

    fn three_leases(card: &mut Card) {
        for _ in 0..3 {
            card.claim(&request("memory=1G"), Claimant::Lease(lease_id()));
        }
    }

    fn overrun(card: &mut Card) {
        card.claim(&request("memory=1G"), Claimant::Lease(lease_id()));
        card.claims[0].used = Bytes::mib(3072);
    }

    #[test]
    fn each_row_gives_the_state_and_who_causes_it() {
        let cases: [(&str, Change, &str); 8] = [
            ("count=1", |_| {}, "fits  8GiB room"),
            ("model=T4", |_| {}, "other model  Model 8192"),
            ("memory=9G", |_| {}, "too small  it has only 8GiB"),
            (
                "memory=1M",
                |_| {},
                "share too small  the smallest share is 576MiB",
            ),
            (
                "count=1",
                three_leases,
                "5GiB room  ann/train, ann/train (+1 more)",
            ),
            (
                "count=1",
                overrun,
                "5GiB room  ann/train is 2GiB over its share",
            ),
            (
                "min-free=7G",
                |card| use_outside(card, 2048),
                "6GiB free  7GiB must be free: 2GiB is in use outside tfgpu",
            ),
            (
                "count=1",
                |card| card.awaited_by = Some(Claimant::Lease(lease_id())),
                "held  for ann/train, waiting 1m",
            ),
        ];
        for (text, change, expected) in cases {
            assert_eq!(row(text, change), format!("GPU 0    {expected}"));
        }
    }
}
