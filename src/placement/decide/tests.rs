use super::*;
use crate::model::rules::Rules;
use crate::placement::Claimant;
use crate::testing::{cards, request, seeded, use_outside, uuid};
use proptest::prelude::*;

fn idle(capacities: &[u64]) -> Occupancy {
    Occupancy::of_cards(cards(capacities), Vec::new(), Rules::default())
}

fn full() -> Occupancy {
    let mut occupancy = idle(&[8000]);
    occupancy.cards[0].claim(&request("count=1"), Claimant::Unnamed);
    occupancy
}

fn ask(occupancy: &Occupancy, text: &str) -> Decision {
    ask_as(occupancy, text, |_| {})
}

fn ask_as(occupancy: &Occupancy, text: &str, change: impl FnOnce(&mut Admission)) -> Decision {
    let request = request(text);
    let mut admission = Admission::new(&request);
    change(&mut admission);
    decide(occupancy, &admission)
}

#[test]
fn a_limit_is_hard_only_if_the_workload_and_every_gpu_allow_it() {
    let mut occupancy = idle(&[8000, 8000]);
    occupancy.cards[1].gpu.hard_limit_ready = true;
    for (text, hard_limit, expected) in [
        ("fraction=0.5", HardLimit::Possible, LimitKind::Hard),
        (
            "fraction=0.5 count=2",
            HardLimit::Possible,
            LimitKind::Advisory,
        ),
        ("fraction=0.5", HardLimit::Deferred, LimitKind::Advisory),
        (
            "fraction=0.5",
            HardLimit::Impossible(""),
            LimitKind::Advisory,
        ),
        ("count=1", HardLimit::Possible, LimitKind::Whole),
    ] {
        let decision = ask_as(&occupancy, text, |admission| {
            admission.hard_limit = hard_limit
        });
        let Decision::Grant(placement) = decision else {
            panic!("{text}: {decision:?}");
        };
        assert_eq!(placement.limit, expected, "{text} {hard_limit:?}");
    }
}

#[test]
fn only_a_lack_of_room_falls_back_to_the_cpu() {
    assert_eq!(ask(&full(), "count=1"), Decision::Refuse(Denial::NoRoom));
    assert_eq!(
        ask(&full(), "count=1 fallback=cpu"),
        Decision::UseCpu(Denial::NoRoom)
    );

    let mut faulty = idle(&[8000]);
    let fault = Fault::new("is lost", "reboot");
    faulty.cards[0].gpu.fault = Some(fault.clone());
    let mut requiring = idle(&[8000]);
    requiring.rules.must_enforce = true;
    let obstacle = Fault::new("the driver is too old", "upgrade it");
    requiring.cards[0].gpu.hard_limit_obstacle = Some(obstacle.clone());
    let unknown = Denial::UnknownDevice(Selector::Indices(1, 1));
    for (occupancy, text, expected) in [
        (
            idle(&[8000]),
            "memory=1M",
            Denial::ShareTooSmall(Bytes::mib(1)),
        ),
        (idle(&[8000]), "devices=1", unknown),
        (
            faulty,
            "count=1",
            Denial::GpusFaulty {
                gpu: Gpu::default().label(),
                fault,
            },
        ),
        (
            requiring,
            "fraction=0.5",
            Denial::GpusUnenforceable(obstacle),
        ),
    ] {
        let decision = ask(&occupancy, &format!("{text} fallback=cpu"));
        assert_eq!(decision, Decision::Refuse(expected), "{text}");
    }
}

#[test]
fn an_applicant_waits_only_as_long_as_it_can_and_as_that_could_help() {
    let mut settling = idle(&[8000]);
    use_outside(&mut settling.cards[0], 4000);
    settling.cards[0].lingering = Bytes::mib(4000);
    for (occupancy, text, patience, waits) in [
        (&settling, "count=1", Patience::Spent, false),
        (&settling, "count=1", Patience::Brief, true),
        (&full(), "count=1", Patience::Brief, false),
        (&full(), "count=1 fallback=cpu", Patience::MayQueue, true),
        (&full(), "count=2", Patience::MayQueue, false),
        (&full(), "count=2 fallback=cpu", Patience::InQueue, true),
    ] {
        let decision = ask_as(occupancy, text, |admission| admission.patience = patience);
        assert_eq!(
            matches!(decision, Decision::Wait(_)),
            waits,
            "{text} {patience:?}"
        );
    }
}

#[test]
fn a_quota_counts_what_its_user_holds_even_with_no_room() {
    let mut occupancy = full();
    occupancy.add_worth(0, 1.0);
    let expected = Denial::Quota {
        quota: 1.25,
        held: 1.0,
        wanted: 0.5,
    };
    let decision = ask_as(&occupancy, "fraction=0.5", |admission| {
        admission.quota = Some(1.25)
    });
    assert_eq!(decision, Decision::Refuse(expected));
}

#[test]
fn a_container_that_was_sent_to_the_cpu_takes_no_free_gpu() {
    let decision = ask_as(&idle(&[8000]), "count=1 fallback=cpu", |admission| {
        admission.sent_to_cpu = true
    });
    assert_eq!(decision, Decision::UseCpu(Denial::SentToCpu));
}

#[test]
fn once_a_gpu_has_vanished_only_a_uuid_names_another() {
    let mut occupancy = idle(&[8000]);
    occupancy.vanished = Some(uuid(1));
    assert_eq!(
        ask(&occupancy, "devices=0"),
        Decision::Refuse(Denial::IndicesUncertain(uuid(1)))
    );
    let by_uuid = ask(&occupancy, &format!("devices={}", uuid(0)));
    assert!(matches!(by_uuid, Decision::Grant(_)));
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn what_status_offers_is_granted_and_no_more(
        gpus in prop::collection::vec((0..9000u64, any::<bool>(), any::<bool>()), 1..5),
        must_enforce in any::<bool>(),
    ) {
        let mut occupancy = idle(&vec![8000; gpus.len()]);
        occupancy.rules.must_enforce = must_enforce;
        for (card, (used, in_use, hard_limit_ready)) in occupancy.cards.iter_mut().zip(gpus) {
            use_outside(card, if in_use { used } else { 0 });
            card.gpu.hard_limit_ready = hard_limit_ready;
        }
        let is_granted = |text: String| matches!(ask(&occupancy, &text), Decision::Grant(_));
        let share = occupancy.largest_share().whole_mib();
        let whole = occupancy.whole_gpus();
        let answers = [
            share == 0 || is_granted(format!("memory={share}M")),
            !is_granted(format!("memory={}M", (share + 1).max(576))),
            whole == 0 || is_granted(format!("count={whole}")),
            !is_granted(format!("count={}", whole + 1)),
        ];
        prop_assert_eq!(answers, [true; 4]);
    }
}
