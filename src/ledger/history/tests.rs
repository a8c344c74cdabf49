use super::hours::HOUR_MS;
use super::*;
use crate::model::episode::{Ending, Episode};
use crate::model::time::millis;
use crate::model::units::DAY;
use crate::model::watch::Watchlist;
use crate::testing::{bound, seeded};
use proptest::prelude::*;

const HALF_HOUR: u64 = HOUR_MS / 2;

/// A quarter of one GPU.
fn episode(number: u64, started_ms: u64, duration_ms: u64) -> Episode {
    let lease = bound(number, 0, 2000).lease;
    Episode {
        id: lease.id,
        gpus: lease.gpus,
        started_ms,
        duration_ms,
        ending: Some(Ending::Finished),
        ..Episode::default()
    }
}

fn save(history: &mut History, episodes: &[Episode]) {
    let batch = Batch {
        episodes: episodes.iter().collect(),
        watchlist: &Watchlist::default(),
        gpus: &[],
        longest_gap_ms: 0,
    };
    history.save(&batch).unwrap();
}

fn hours(history: &History) -> Vec<GpuHours> {
    let mut sums = Vec::new();
    history
        .each_hour(0..u64::MAX, |hour| sums.push(hour.sum))
        .unwrap();
    sums
}

#[test]
fn each_hour_gets_the_work_that_was_done_in_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut history = History::open_to_write(folder.path()).unwrap();
    let mut lease = episode(1, HALF_HOUR, HALF_HOUR);
    lease.measures.busy_ms = HALF_HOUR;
    save(&mut history, &[lease.clone()]);
    lease.duration_ms += 2 * HOUR_MS;
    lease.measures.idle_ms = 2 * HOUR_MS;
    save(&mut history, &[lease]);

    let figures = hours(&history).into_iter();
    let figures: Vec<_> = figures
        .map(|sum| [sum.promised, sum.used, sum.idle])
        .collect();
    assert_eq!(
        figures,
        [[0.125, 0.125, 0.0], [0.25, 0.0, 0.25], [0.25, 0.0, 0.25]]
    );
}

#[test]
fn a_day_is_forgotten_only_after_enough_later_days_of_the_monitors() {
    const KEEP: u32 = 3;
    // The dates on which the monitor runs and a lease ends, and those of the leases that are left.
    let cases: [(&[u64], &[u64]); 6] = [
        (&[900, 901, 902, 903, 904, 905], &[902, 903, 904, 905]),
        (&[900, 901, 902, 903, 1600], &[901, 902, 903, 1600]),
        (&[900, 901, 1600, 1601, 902], &[900, 901, 902, 1600, 1601]),
        (&[900, 901, 902, 0, 903], &[0, 900, 901, 902, 903]),
        (&[0, 900, 901, 902, 903], &[900, 901, 902, 903]),
        (&[900, 1600, 900, 1600, 900], &[900, 900, 900, 1600, 1600]),
    ];
    for (days, expected) in cases {
        let folder = tempfile::tempdir().unwrap();
        let mut history = History::open_to_write(folder.path()).unwrap();
        for (number, day) in (0..).zip(days) {
            history.forget_old(day * millis(DAY), DAY * KEEP).unwrap();
            save(&mut history, &[episode(number, day * millis(DAY), HOUR_MS)]);
        }
        let kept = history.with_id_starting("0000").unwrap();
        let kept = kept
            .iter()
            .map(|past| past.episode.started_ms / millis(DAY));
        assert_eq!(Vec::from_iter(kept), expected);
        let promised: f64 = hours(&history).iter().map(|sum| sum.promised).sum();
        assert_eq!(promised, expected.len() as f64 / 4.0);
    }
}

#[test]
fn a_database_of_version_2_is_read_before_and_after_its_migration() {
    let folder = tempfile::tempdir().unwrap();
    let mut history = History::open_to_write(folder.path()).unwrap();
    save(&mut history, &[episode(1, 0, HOUR_MS)]);
    let expected = hours(&history);
    let undo =
        "ALTER TABLE leases DROP outside; ALTER TABLE hours DROP outside; PRAGMA user_version = 2";
    history.connection.execute_batch(undo).unwrap();
    for open in [History::open_to_read, History::open_to_write] {
        let history = open(folder.path()).unwrap();
        assert_eq!(hours(&history), expected);
        assert!(!history.with_id_starting("0000").unwrap()[0].episode.outside);
    }
    assert_eq!(history.version().unwrap(), VERSION);
}

#[test]
fn an_outsiders_hours_are_kept_apart_from_those_that_were_promised() {
    let folder = tempfile::tempdir().unwrap();
    let mut history = History::open_to_write(folder.path()).unwrap();
    let outsider = Episode {
        outside: true,
        ..episode(2, 0, HALF_HOUR)
    };
    save(&mut history, &[episode(1, 0, HOUR_MS), outsider]);
    let expected = GpuHours {
        promised: 0.25,
        outside: 0.125,
        ..GpuHours::default()
    };
    assert_eq!(hours(&history), [expected]);
}

#[test]
fn a_newer_database_is_neither_read_nor_changed() {
    let folder = tempfile::tempdir().unwrap();
    let history = History::open_to_write(folder.path()).unwrap();
    let newer = format!("PRAGMA user_version = {}", VERSION + 1);
    history.connection.execute_batch(&newer).unwrap();
    for open in [History::open_to_read, History::open_to_write] {
        let error = open(folder.path()).err().unwrap();
        assert_eq!(error.remedy.unwrap(), "upgrade tfgpu");
    }
}

proptest! {
    #![proptest_config(seeded(30))]

    /// Each item is a lease's number, and how long it is said to have lasted.
    #[test]
    fn news_in_any_order_and_any_number_of_times_counts_each_hour_once(
        news in prop::collection::vec((0..4u64, 0..5 * HOUR_MS), 1..30),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let mut history = History::open_to_write(folder.path()).unwrap();
        let episodes: Vec<Episode> =
            news.iter().map(|(number, ms)| episode(*number, number * 777_777, *ms)).collect();
        for batch in episodes.chunks(7).chain(episodes.chunks(11)) {
            save(&mut history, batch);
        }
        let mut longest = [0; 4];
        for (number, ms) in news {
            let longest = &mut longest[usize::try_from(number).unwrap()];
            *longest = ms.max(*longest);
        }
        let expected = longest.iter().sum::<u64>() as f64 / HOUR_MS as f64 / 4.0;
        let counted: f64 = hours(&history).iter().map(|sum| sum.promised).sum();
        prop_assert!((counted - expected).abs() < 1e-9);
    }
}
