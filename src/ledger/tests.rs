use super::*;
use crate::host::process;
use crate::model::lease::{Lease, VERSION};
use crate::model::record::Record;
use crate::model::snapshot::{Liveness, Snapshot};
use crate::testing::{LEASE_FORMAT_1, lease_id, seeded};
use proptest::prelude::*;
use serde_json::Value;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(5);

/// A lease that follows this process.
fn own_lease() -> Lease {
    let me = Identity::current();
    let mut lease = Lease {
        version: VERSION,
        id: random_id().unwrap(),
        boot_id: me.boot_id.clone(),
        pid_namespace: me.pid_namespace,
        ..Lease::default()
    };
    lease.follow(process::identify(std::process::id()).unwrap());
    lease
}

#[test]
fn a_lease_ends_with_its_process_its_boot_or_its_deadline() {
    type Change = fn(&mut Lease);
    let cases: [(Change, Liveness); 5] = [
        (|_| {}, Liveness::Running),
        (|lease| lease.start_time = Some(1), Liveness::Dead),
        (|lease| lease.boot_id = "another".into(), Liveness::Dead),
        (|lease| lease.expires = Some(1), Liveness::Dead),
        (
            |lease| {
                lease.start_time = Some(1);
                lease.pid_namespace = 1;
            },
            Liveness::Unseen,
        ),
    ];
    for (change, expected) in cases {
        let mut lease = own_lease();
        change(&mut lease);
        assert_eq!(
            Ledger::at("/nowhere".as_ref()).liveness(&lease),
            expected,
            "{lease:?}"
        );
    }
}

#[test]
fn what_a_killed_writer_left_is_swept() {
    let parent = tempfile::tempdir().unwrap();
    let ledger = Ledger::at(&parent.path().join("ledger"));
    ledger.prepare().unwrap();
    let lease = own_lease();
    ledger.lock(TIMEOUT).unwrap().add(&lease).unwrap();
    fs::create_dir_all(ledger.folder(&lease_id()).join("lib")).unwrap();
    fs::write(ledger.path(&lease_id(), FileKind::Unfinished), "{").unwrap();

    ledger
        .lock(TIMEOUT)
        .unwrap()
        .sweep(Snapshot::default())
        .unwrap();
    let mut left: Vec<PathBuf> = files::list(&ledger.dir)
        .iter()
        .map(fs::DirEntry::path)
        .collect();
    left.sort();
    assert_eq!(
        left,
        [
            ledger.folder(&lease.id),
            ledger.path(&lease.id, FileKind::Record)
        ]
    );
}

#[test]
fn under_the_lock_only_a_changed_record_is_judged_again() {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::at(folder.path());
    let mut lease = own_lease();
    let mut locked = ledger.lock(TIMEOUT).unwrap();
    locked.write(&lease).unwrap();
    // This process is running, so only the earlier snapshot can say that it is stopped.
    let mut earlier = ledger.snapshot().unwrap();
    earlier.living[0].liveness = Liveness::Stopped;
    assert_eq!(
        locked.sweep(earlier.clone()).unwrap().living[0].liveness,
        Liveness::Stopped
    );

    lease.name = "bound meanwhile".into();
    locked.write(&lease).unwrap();
    assert_eq!(
        locked.sweep(earlier).unwrap().living[0].liveness,
        Liveness::Running
    );
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_damaged_record_is_refused_or_safe_to_use(
        field in 0..22usize,
        value in r#"null|-1|0|2|1e999|18446744073709551615|4294967295|\[\]|\{\}|true|"(\\n|\\u001b|\.\./|x){0,4}""#,
    ) {
        let mut record: Value = serde_json::from_str(LEASE_FORMAT_1).unwrap();
        let damaged = record.as_object_mut().unwrap().values_mut().nth(field).unwrap();
        *damaged = serde_json::from_str(&value).unwrap();
        let text = record.to_string();
        crate::fuzzing::lease(text.as_bytes());
        if let Record::Valid(lease) | Record::Unreadable { guess: lease, .. } =
            Record::parse(&lease_id(), text.as_bytes(), Default::default())
        {
            prop_assert_ne!(Ledger::at("/nowhere".as_ref()).liveness(&lease), Liveness::Running);
        }
    }
}
