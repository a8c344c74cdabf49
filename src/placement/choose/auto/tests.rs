use crate::model::gpu::Link;
use crate::model::rules::Rules;
use crate::placement::choose::{choose, tests::take};
use crate::placement::{Card, Reason, reasons};
use crate::testing::{cards, request, use_outside};

/// The GPU that each request gets in turn.
fn gpus_for(requests: &[&str], cards: &mut [Card]) -> Vec<usize> {
    requests
        .iter()
        .map(|text| take(text, cards).unwrap()[0])
        .collect()
}

fn why(text: &str, cards: &[Card]) -> Vec<Reason> {
    Vec::from_iter(reasons(&request(text), cards, &[], &Rules::default()))
}

#[test]
fn small_shares_go_alone_until_a_third_of_the_gpus_are_left() {
    for (gpus, expected) in [
        (2, [0, 1, 0, 0, 0, 0, 0, 0]),
        (4, [0, 1, 2, 0, 0, 0, 0, 0]),
        (8, [0, 1, 2, 3, 4, 5, 0, 0]),
    ] {
        let mut cards = cards(&vec![80_000; gpus]);
        assert_eq!(gpus_for(&["memory=4G"; 8], &mut cards), expected);
    }
}

#[test]
fn once_a_third_of_the_memory_is_taken_a_gpu_is_opened_only_if_no_other_fits() {
    let mut cards = cards(&[80_000; 8]);
    take("count=2", &mut cards);
    assert_eq!(why("fraction=0.6", &cards), [Reason::FirstOfEquals]);
    take("fraction=0.6", &mut cards);
    assert_eq!(why("fraction=0.25", &cards), [Reason::KeepsWhole]);
    assert_eq!(
        gpus_for(
            &["fraction=0.25", "fraction=0.25", "fraction=0.1"],
            &mut cards
        ),
        [2, 3, 2]
    );
}

#[test]
fn a_small_share_leaves_the_only_large_card_whole() {
    for (sizes, expected) in [
        (&[80_000, 16_000][..], [1, 1, 1]),
        (&[80_000, 16_000, 16_010, 16_000], [1, 3, 2]),
        (&[80_000, 80_000, 16_000], [2, 0, 2]),
    ] {
        let mut cards = cards(sizes);
        assert_eq!(
            gpus_for(&["memory=2G"; 3], &mut cards),
            expected,
            "{sizes:?}"
        );
        assert!(take("memory=78000M", &mut cards).is_some());
    }
    assert_eq!(
        why("memory=2G", &cards(&[80_000, 16_000])),
        [Reason::SparesLarge]
    );
}

#[test]
fn a_whole_gpu_or_a_fraction_is_of_the_largest_that_fits() {
    for text in ["count=1", "fraction=0.5"] {
        assert_eq!(gpus_for(&[text], &mut cards(&[16_000, 80_000])), [1]);
    }
}

#[test]
fn a_fraction_does_not_shrink_to_keep_a_large_card_whole() {
    let mut cards = cards(&[80_000, 16_000]);
    use_outside(&mut cards[1], 9000);
    assert_eq!(why("fraction=0.25", &cards), [Reason::Largest]);
    assert_eq!(gpus_for(&["fraction=0.25"], &mut cards), [0]);
}

#[test]
fn a_share_of_several_idle_gpus_takes_those_that_are_best_connected() {
    let mut cards = cards(&[80_000; 4]);
    take("count=1", &mut cards);
    let links = [[0, 1], [2, 3]].map(|indices| Link {
        indices,
        distance: 0,
    });
    let pair = request("count=2 fraction=0.5");
    for always_tight in [false, true] {
        let rules = Rules {
            always_tight,
            ..Rules::default()
        };
        assert_eq!(choose(&pair, &cards, &links, &rules).unwrap(), [2, 3]);
    }
}

#[test]
fn in_a_cluster_a_tight_fit_comes_before_a_gpu_that_computes_less() {
    let mut cards = cards(&[80_000; 2]);
    gpus_for(
        &["fraction=0.7 devices=0", "fraction=0.1 devices=1"],
        &mut cards,
    );
    cards[0].gpu.utilization = Some(100);
    let rules = Rules {
        always_tight: true,
        ..Rules::default()
    };
    assert_eq!(
        choose(&request("fraction=0.3"), &cards, &[], &rules).unwrap(),
        [0]
    );
}

#[test]
fn no_other_fits_is_said_only_if_none_does() {
    let mut cards = cards(&[80_000; 4]);
    take("count=2", &mut cards);
    assert_eq!(why("memory=4G", &cards), [Reason::FirstOfEquals]);

    let mut cards = crate::testing::cards(&[80_000, 16_000]);
    use_outside(&mut cards[1], 9000);
    assert_eq!(why("memory=2G", &cards), [Reason::KeepsWhole]);
}

#[test]
fn a_gpu_that_computes_less_comes_before_a_better_fit() {
    for (held, text) in [
        (["memory=24G", "memory=20G"], "memory=8G"),
        (["memory=20G", "memory=24G"], "memory=8G"),
        (["memory=20G", "memory=24G"], "memory=2G up-to=78000M"),
    ] {
        let mut cards = cards(&[80_000; 2]);
        cards.iter_mut().for_each(|card| card.gpu.can_resize = true);
        assert_eq!(gpus_for(&held, &mut cards), [0, 1]);
        cards[0].gpu.utilization = Some(100);
        cards[1].gpu.utilization = Some(3);
        assert_eq!(gpus_for(&[text], &mut cards), [1], "{held:?} {text}");
    }
    let mut cards = cards(&[80_000; 2]);
    cards[0].gpu.utilization = Some(100);
    use_outside(&mut cards[1], 4096);
    assert_eq!(why("memory=8G", &cards), [Reason::LessBusy]);
    assert_eq!(gpus_for(&["memory=8G"], &mut cards), [1]);
}

#[test]
fn rather_than_wait_for_its_turn_a_share_takes_any_idle_gpu_but_the_last_third() {
    for (gpus, expected) in [(2, 1), (3, 0), (4, 1)] {
        let mut cards = cards(&vec![80_000; gpus]);
        for card in cards.iter_mut().step_by(2) {
            use_outside(card, 60_000);
            card.gpu.utilization = Some(95);
        }
        assert_eq!(gpus_for(&["memory=4G"], &mut cards), [expected], "{gpus}");
    }
}

#[test]
fn cordoned_gpus_do_not_make_a_host_seem_quiet() {
    let mut cards = cards(&[80_000; 8]);
    cards[4..]
        .iter_mut()
        .for_each(|card| card.cordon = Some(String::new()));
    assert_eq!(gpus_for(&["memory=4G"; 4], &mut cards), [0, 1, 2, 0]);
}

#[test]
fn the_reasons_are_those_that_passed_over_another_gpu() {
    let mut cards = cards(&[80_000; 3]);
    take("memory=4G", &mut cards);
    assert_eq!(
        why("memory=4G", &cards),
        [Reason::Quiet, Reason::FirstOfEquals]
    );
    assert_eq!(why("memory=4G policy=pack", &cards), [Reason::Tightest]);
    assert_eq!(why("memory=4G devices=0", &cards), [Reason::NoOtherFits]);
    take("memory=8G", &mut cards);
    assert_eq!(
        why("memory=4G", &cards),
        [Reason::KeepsWhole, Reason::Tightest]
    );
    cards[1].gpu.utilization = Some(90);
    assert_eq!(
        why("memory=4G", &cards),
        [Reason::KeepsWhole, Reason::LessBusy]
    );
    cards[1].gpu.hard_limit_ready = true;
    assert_eq!(why("memory=4G", &cards), [Reason::HardLimit]);
}
