use super::queue::{Waiter, serve};
use super::*;
use crate::model::fault::Fault;
use crate::testing::{cards, request, seeded};
use proptest::prelude::*;

fn rules() -> Rules {
    Rules::default()
}

fn chosen(text: &str, cards: &[Card], links: &[Link]) -> Option<Vec<usize>> {
    Some(
        place(&request(text), cards, links, &rules())?
            .iter()
            .map(|grant| grant.card)
            .collect(),
    )
}

fn take(text: &str, cards: &mut [Card]) -> Option<Vec<Grant>> {
    let request = request(text);
    let grants = place(&request, cards, &[], &rules())?;
    for grant in &grants {
        cards[grant.card]
            .claims
            .push(Claim::unused(0, grant.share, request.is_whole()));
    }
    Some(grants)
}

fn use_outside(card: &mut Card, mib: u64) {
    card.outside = Bytes::mib(mib);
    card.gpu.used = card.gpu.used + card.outside;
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
fn policy_comes_before_utilisation_and_that_before_index() {
    let mut cards = cards(&[16_000; 4]);
    use_outside(&mut cards[0], 8000);
    cards[1].gpu.utilization = Some(50);
    assert_eq!(chosen("fraction=0.25", &cards, &[]), Some(vec![2]));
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
        judge(&request("memory=1G"), &cards[0], &rules()),
        Verdict::Taken
    );
}

#[test]
fn a_share_must_outgrow_the_context_reserve() {
    let card = &cards(&[16_000])[0];
    assert_eq!(
        judge(&request("memory=575M"), card, &rules()),
        Verdict::ShareTooSmall
    );
    assert_eq!(
        judge(&request("memory=576M"), card, &rules()),
        Verdict::Fits
    );
}

#[test]
fn the_containers_order_is_pci_order() {
    let mut cards = cards(&[16_000; 2]);
    (cards[0].gpu.pci, cards[1].gpu.pci) =
        (Some("0000:b1:00.0".into()), Some("0000:3b:00.0".into()));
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

fn after_waiters(texts: &[&str], cards: &mut [Card], quota: Option<f64>) {
    let waiter = |(holder, text): (usize, &&str)| Waiter {
        holder,
        request: request(text),
        uid: 1,
        quota,
    };
    let waiters: Vec<Waiter> = texts.iter().enumerate().map(waiter).collect();
    serve(&waiters, cards, &[], &rules(), &mut [(1, 1.0)].into(), true);
}

#[test]
fn a_waiter_holds_only_cards_that_it_could_use() {
    let mut cards = cards(&[80_000, 80_000, 16_000, 80_000]);
    use_outside(&mut cards[3], 30_000);
    take("devices=0 fraction=0.25", &mut cards).unwrap();
    after_waiters(&["model=80000 count=2"], &mut cards, None);
    assert_eq!(chosen("memory=1G count=2", &cards, &[]), Some(vec![2, 3]));
    assert_eq!(chosen("memory=1G count=3", &cards, &[]), None);
}

#[test]
fn a_waiter_that_fits_takes_only_its_share() {
    let mut cards = cards(&[16_000]);
    after_waiters(&["fraction=0.5", "fraction=0.25"], &mut cards, None);
    assert_eq!(cards[0].on_offer(&rules()), Bytes::mib(4000));
}

#[test]
fn a_waiter_that_cannot_start_anyway_holds_nothing() {
    for (text, quota) in [("count=2", Some(2.5)), ("count=3", None)] {
        let mut cards = cards(&[16_000; 2]);
        take("fraction=0.25", &mut cards).unwrap();
        after_waiters(&[text], &mut cards, quota);
        assert!(cards.iter().all(|card| card.held_for.is_none()), "{text}");
    }
}

/// A card in plain MiB, for a model that shares no code with `judge`.
#[derive(Clone, Debug)]
struct ModelCard {
    capacity: u64,
    outside: u64,
    sick: bool,
    exclusive: bool,
    /// Share, use, whole.
    leases: Vec<(u64, u64, bool)>,
}

impl ModelCard {
    fn admits(&self, share: Option<u64>) -> bool {
        let over: u64 = self
            .leases
            .iter()
            .map(|lease| lease.1.saturating_sub(lease.0))
            .sum();
        let extra = Some(self.outside + over)
            .filter(|extra| *extra > 256)
            .unwrap_or(0);
        let used = self.outside + self.leases.iter().map(|lease| lease.1).sum::<u64>();
        let promised: u64 = self.leases.iter().map(|lease| lease.0).sum();
        let idle = self.leases.is_empty() && extra == 0;
        let shareable = !self.exclusive && !self.leases.iter().any(|lease| lease.2);
        !self.sick
            && used + share.unwrap_or(1024).min(1024) <= self.capacity
            && share.map_or(idle, |s| {
                s >= 576 && (idle || shareable) && promised + extra + s <= self.capacity
            })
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
        steps in prop::collection::vec((0..3u8, 1..24u64, 1..4usize, any::<bool>(), 0..115u64), 1..40),
    ) {
        let mut cards = cards(&model.iter().map(|card| card.capacity).collect::<Vec<_>>());
        for (card, model) in cards.iter_mut().zip(&model) {
            use_outside(card, model.outside);
            card.gpu.exclusive = model.exclusive;
            card.gpu.fault = model.sick.then(|| Fault::new("", ""));
        }
        for (form, size, count, pack, percent_used) in steps {
            let share = |card: &ModelCard| [None, Some(card.capacity * size / 24), Some(size * 500)][usize::from(form)];
            let sized = ["fraction=1".into(), format!("fraction={size}/24"), format!("memory={}M", size * 500)];
            let text = format!("{} count={count} policy={}", sized[usize::from(form)], if pack { "pack" } else { "spread" });
            let fitting = model.iter().filter(|card| card.admits(share(card))).count();
            let grants = take(&text, &mut cards).unwrap_or_default();
            prop_assert_eq!(grants.len(), if fitting >= count { count } else { 0 }, "{}", text);
            prop_assert!(grants.windows(2).all(|pair| pair[0].card < pair[1].card));
            for grant in grants {
                let (model, card) = (&mut model[grant.card], &mut cards[grant.card]);
                prop_assert!(model.admits(share(model)));
                let mib = share(model).unwrap_or(model.capacity);
                prop_assert_eq!(grant.share, Bytes::mib(mib));
                let used = (mib * percent_used / 100).min(card.gpu.free().whole_mib());
                model.leases.push((mib, used, form == 0));
                card.claims.last_mut().unwrap().used = Bytes::mib(used);
                card.gpu.used = card.gpu.used + Bytes::mib(used);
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
