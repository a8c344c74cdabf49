use super::*;
use crate::model::fault::Fault;
use crate::model::units::Bytes;
use crate::placement::Claimant;
use crate::placement::judge::{Verdict, judge};
use crate::testing::{cards, request, seeded, use_outside};
use proptest::prelude::*;

fn chosen(text: &str, cards: &[Card], links: &[Link]) -> Option<Vec<usize>> {
    choose(&request(text), cards, links, &Rules::default())
}

/// Chooses, and promises the shares.
pub fn take(text: &str, cards: &mut [Card]) -> Option<Vec<usize>> {
    let chosen = chosen(text, cards, &[])?;
    for at in &chosen {
        cards[*at].claim(&request(text), Claimant::Unnamed);
    }
    Some(chosen)
}

#[test]
fn equal_parts_fill_a_card_exactly() {
    for (text, fit) in [
        ("fraction=0.25", 4),
        ("fraction=1/3", 3),
        ("fraction=0.1", 10),
        ("count=1", 1),
    ] {
        let mut cards = cards(&[81_079]);
        use_outside(&mut cards[0], 200);
        assert_eq!(
            std::iter::from_fn(|| take(text, &mut cards)).count(),
            fit,
            "{text}"
        );
    }
}

#[test]
fn a_share_opens_one_of_the_last_idle_gpus_only_if_no_shared_one_fits() {
    let rules = Rules {
        keep_whole: 2,
        policy: Policy::Spread,
        ..Rules::default()
    };
    let mut cards = cards(&[16_000; 4]);
    for (text, expected) in [
        ("fraction=0.25", vec![0]),
        ("fraction=0.25", vec![1]),
        ("fraction=0.25", vec![0]),
        ("fraction=0.25 count=3", vec![0, 1, 2]),
        ("fraction=0.5", vec![2]),
        ("fraction=0.75", vec![3]),
    ] {
        let chosen = choose(&request(text), &cards, &[], &rules).unwrap();
        assert_eq!(chosen, expected, "{text}");
        for at in chosen {
            cards[at].claim(&request(text), Claimant::Unnamed);
        }
    }
}

#[test]
fn policy_comes_before_utilisation_and_that_before_index() {
    let mut cards = cards(&[16_000; 4]);
    use_outside(&mut cards[0], 8000);
    cards[1].gpu.utilization = Some(50);
    assert_eq!(
        chosen("fraction=0.25 policy=spread", &cards, &[]),
        Some(vec![2])
    );
    assert_eq!(
        chosen("fraction=0.25 policy=pack", &cards, &[]),
        Some(vec![0])
    );
}

#[test]
fn a_whole_gpu_tolerates_outside_use_only_with_min_free() {
    let mut cards = cards(&[16_000]);
    use_outside(&mut cards[0], 4000);
    assert_eq!(chosen("count=1", &cards, &[]), None);
    assert_eq!(chosen("min-free=12001MiB", &cards, &[]), None);
    assert!(take("min-free=12000MiB", &mut cards).is_some());
    assert_eq!(
        judge(&request("memory=1G"), &cards[0], &Rules::default()),
        Verdict::Taken
    );
}

#[test]
fn a_share_prefers_a_gpu_that_can_enforce_it() {
    let mut cards = cards(&[16_000, 8000]);
    cards[1].gpu.hard_limit_ready = true;
    assert_eq!(chosen("memory=1G", &cards, &[]), Some(vec![1]));
    assert_eq!(chosen("memory=1G count=2", &cards, &[]), Some(vec![0, 1]));
    assert_eq!(chosen("count=1", &cards, &[]), Some(vec![0]));
}

#[test]
fn the_containers_order_is_pci_order() {
    let mut cards = cards(&[16_000; 2]);
    cards[0].gpu.pci = Some("0000:b1:00.0".into());
    cards[1].gpu.pci = Some("0000:3b:00.0".into());
    assert_eq!(chosen("count=2", &cards, &[]), Some(vec![1, 0]));
}

fn links(count: u32, distance: impl Fn(u32, u32) -> u8) -> Vec<Link> {
    let pairs = (0..count).flat_map(|a| (0..a).map(move |b| [a, b]));
    pairs
        .map(|[a, b]| Link {
            indices: [a, b],
            distance: distance(a, b),
        })
        .collect()
}

#[test]
fn islands_are_kept_whole_on_large_hosts() {
    for count in [16, 64] {
        let mut cards = cards(&vec![16_000; count as usize]);
        take("devices=0", &mut cards).unwrap();
        let links = links(count, |a, b| {
            if a % (count / 8) == b % (count / 8) {
                0
            } else {
                6
            }
        });
        let island: Vec<usize> = (0..8).map(|step| 1 + step * count as usize / 8).collect();
        assert_eq!(chosen("count=8", &cards, &links), Some(island));
    }
}

/// A card in plain MiB, for a model that shares no code with `judge`.
#[derive(Clone, Debug)]
struct ModelCard {
    capacity: u64,
    outside: u64,
    sick: bool,
    exclusive: bool,
    leases: Vec<ModelLease>,
}

#[derive(Clone, Debug)]
struct ModelLease {
    share: u64,
    used: u64,
    whole: bool,
}

impl ModelCard {
    /// `None` asks for the whole card.
    fn admits(&self, share: Option<u64>) -> bool {
        let mut extra = self.outside;
        let mut used = self.outside;
        let mut promised = 0;
        for lease in &self.leases {
            extra += lease.used.saturating_sub(lease.share);
            used += lease.used;
            promised += lease.share;
        }
        if extra <= 256 {
            extra = 0;
        }
        if self.sick || used + share.unwrap_or(1024).min(1024) > self.capacity {
            return false;
        }
        let idle = self.leases.is_empty() && extra == 0;
        let shareable = !self.exclusive && !self.leases.iter().any(|lease| lease.whole);
        match share {
            None => idle,
            Some(share) => {
                share >= 576 && (idle || shareable) && promised + extra + share <= self.capacity
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Size {
    Whole,
    TwentyFourths(u64),
    Mib(u64),
}

impl Size {
    fn any() -> impl Strategy<Value = Self> {
        prop_oneof![
            Just(Self::Whole),
            (1..24u64).prop_map(Self::TwentyFourths),
            (1..24u64).prop_map(|steps| Self::Mib(steps * 500)),
        ]
    }

    fn setting(self) -> String {
        match self {
            Self::Whole => "fraction=1".into(),
            Self::TwentyFourths(parts) => format!("fraction={parts}/24"),
            Self::Mib(mib) => format!("memory={mib}M"),
        }
    }

    fn on(self, card: &ModelCard) -> Option<u64> {
        match self {
            Self::Whole => None,
            Self::TwentyFourths(parts) => Some(card.capacity * parts / 24),
            Self::Mib(mib) => Some(mib),
        }
    }
}

fn model_card() -> impl Strategy<Value = ModelCard> {
    let outside = prop_oneof![3 => Just(0), 1 => 250..260u64, 1 => 0..8000u64];
    (
        8000..90_000u64,
        outside,
        prop::bool::weighted(0.1),
        prop::bool::weighted(0.1),
    )
        .prop_map(|(capacity, outside, sick, exclusive)| ModelCard {
            capacity,
            outside,
            sick,
            exclusive,
            leases: vec![],
        })
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn placement_never_overbooks_and_never_refuses_what_fits(
        mut model in prop::collection::vec(model_card(), 1..9),
        steps in prop::collection::vec((Size::any(), 1..4usize, "auto|pack|spread", 0..115u64), 1..40),
    ) {
        let mut cards = cards(&model.iter().map(|card| card.capacity).collect::<Vec<_>>());
        for (card, model) in cards.iter_mut().zip(&model) {
            use_outside(card, model.outside);
            card.gpu.exclusive = model.exclusive;
            if model.sick {
                card.gpu.fault = Some(Fault::new("", ""));
            }
        }
        for (size, count, policy, percent_used) in steps {
            let text = format!("{} count={count} policy={policy}", size.setting());
            let fitting = model.iter().filter(|card| card.admits(size.on(card))).count();
            let taken = take(&text, &mut cards).unwrap_or_default();
            prop_assert_eq!(taken.len(), if fitting >= count { count } else { 0 }, "{}", text);
            prop_assert!(taken.windows(2).all(|pair| pair[0] < pair[1]));
            for at in taken {
                let model = &mut model[at];
                let card = &mut cards[at];
                prop_assert!(model.admits(size.on(model)));
                let share = size.on(model).unwrap_or(model.capacity);
                let used = (share * percent_used / 100).min(card.gpu.free().whole_mib());
                model.leases.push(ModelLease { share, used, whole: matches!(size, Size::Whole) });
                let claim = card.claims.last_mut().unwrap();
                prop_assert_eq!(claim.share, Bytes::mib(share));
                claim.used = Bytes::mib(used);
                card.gpu.used += Bytes::mib(used);
                prop_assert!(card.promised() <= card.gpu.capacity);
            }
        }
    }

    #[test]
    fn no_set_is_better_connected_than_the_chosen_one(
        distances in prop::collection::vec(0..7u8, 64),
        count in 2..8usize,
    ) {
        let distance = |a: usize, b: usize| distances[a.max(b) * 8 + a.min(b)];
        let cost = |set: &[usize]| {
            let all: Vec<u8> = set.iter().flat_map(|a| set.iter().filter(move |b| *b < a).map(|b| distance(*a, *b))).collect();
            (all.iter().copied().max(), all.iter().sum::<u8>())
        };
        let sets = (0..256u32).map(|bits| (0..8).filter(|at| bits >> at & 1 == 1).collect::<Vec<usize>>());
        let best = sets.filter(|set| set.len() == count).map(|set| cost(&set)).min().unwrap();
        let links = links(8, |a, b| distance(a as usize, b as usize));
        prop_assert_eq!(cost(&chosen(&format!("count={count}"), &cards(&[16_000; 8]), &links).unwrap()), best);
    }
}
