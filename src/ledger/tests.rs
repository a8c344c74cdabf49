use super::*;
use crate::testing::seeded;
use proptest::prelude::*;

/// Format 1 as it was first written. Every later release must read it whole.
const FORMAT_1: &str = include_str!("../../tests/fixtures/lease-v1.json");

fn id() -> LeaseId {
    LeaseId::parse("0123456789abcdef").unwrap()
}

fn own_lease(me: &Me) -> Lease {
    let mut lease = Lease::new(LeaseId::random().unwrap(), me);
    assert!(lease.follow(std::process::id()));
    lease
}

#[test]
fn format_1_reads_whole() {
    let lease = Lease::parse(&id(), FORMAT_1.as_bytes()).unwrap();
    assert_eq!(
        serde_json::to_value(lease).unwrap(),
        serde_json::from_str::<serde_json::Value>(FORMAT_1).unwrap()
    );
}

#[test]
fn a_lease_ends_with_its_process_its_boot_or_its_deadline() {
    let me = Me::current().clone();
    let lease = own_lease(&me);
    let reused_pid = Lease {
        start_time: Some(1),
        ..lease.clone()
    };
    assert_eq!(lease.life(&me), Life::Running);
    assert_eq!(reused_pid.life(&me), Life::Dead);
    assert_eq!(
        Lease {
            boot_id: "another".into(),
            ..lease.clone()
        }
        .life(&me),
        Life::Dead
    );
    assert_eq!(
        Lease {
            expires: Some(1),
            ..lease
        }
        .life(&me),
        Life::Dead
    );
    assert_eq!(
        Lease {
            pid_namespace: 1,
            ..reused_pid
        }
        .life(&me),
        Life::Unseen
    );
}

#[test]
fn what_a_killed_writer_left_is_swept() {
    let parent = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&parent.path().join("ledger")).unwrap();
    let lease = own_lease(&ledger.me);
    ledger
        .lock_only(Duration::from_secs(5))
        .unwrap()
        .add(&lease)
        .unwrap();
    fs::create_dir_all(ledger.folder(&id()).join("lib")).unwrap();
    fs::write(ledger.path(&id(), UNFINISHED), "{").unwrap();

    drop(
        ledger
            .lock(Duration::from_secs(5), Snapshot::default())
            .unwrap(),
    );
    let mut left: Vec<PathBuf> = fs::read_dir(&ledger.dir)
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    left.sort();
    assert_eq!(
        left,
        [ledger.folder(&lease.id), ledger.path(&lease.id, RECORD)]
    );
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_record_cut_short_is_never_a_lease(length in 0..FORMAT_1.trim_end().len()) {
        prop_assert!(Lease::parse(&id(), &FORMAT_1.as_bytes()[..length]).is_err());
    }

    #[test]
    fn a_damaged_record_is_refused_or_safe_to_use(
        field in 0..22usize,
        value in r#"null|-1|0|2|1e999|18446744073709551615|4294967295|\[\]|\{\}|true|"(\\n|\\u001b|\.\./|x){0,4}""#,
    ) {
        let mut record: serde_json::Value = serde_json::from_str(FORMAT_1).unwrap();
        *record.as_object_mut().unwrap().values_mut().nth(field).unwrap() = serde_json::from_str(&value).unwrap();
        let text = record.to_string();
        crate::fuzzing::lease(text.as_bytes());
        if let Ok(lease) = Lease::parse(&id(), text.as_bytes()) {
            prop_assert_ne!(lease.life(&Me::current().clone()), Life::Running);
        }
    }
}
