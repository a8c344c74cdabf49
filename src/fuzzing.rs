//! What must hold for any input to tfgpu's own parsers. The fuzzer and the property tests call these.

use crate::engines::runc::args::Call;
use crate::host::users::Identity;
use crate::ledger::liveness;
use crate::model::record::Record;
use crate::model::request::{Key, Request};
use crate::model::snapshot::Liveness;
use crate::model::units::Bytes;
use crate::testing::{edit, lease_id};
use crate::workload::oci::{GpuContainer, Spec};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// The input is lines of `KEY=VALUE`.
pub fn request(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let pairs = text.split('\n').filter_map(|line| line.split_once('='));
    match Request::from_annotations(pairs.map(|(key, value)| (format!("tfgpu.{key}"), value))) {
        Ok(None) => {}
        Ok(Some(request)) => check_request(request),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
}

fn check_request(request: Request) {
    let capacity = Bytes::mib(81_080);
    assert!(request.typed.get(Key::Memory).is_some() || request.share.on(capacity) <= capacity);
    assert!(!request.summary().contains(char::is_control));
    let assigned = request.assigned.clone().unwrap_or_default();
    let pinned = request.pinned(assigned.gpus_of("main").unwrap_or_default());
    assert_eq!(pinned.share, request.share);
    assert_eq!(
        Request::from_settings(request.typed.clone(), request.spelling),
        Ok(request)
    );
}

/// The input is arguments with a space between them.
pub fn argv(input: &[u8]) {
    let words = input.split(|byte| *byte == b' ');
    let arguments: Vec<OsString> = words.map(|word| OsString::from_vec(word.into())).collect();
    let call = Call::parse(&arguments);
    let flags = [
        call.global("config"),
        call.global("root"),
        call.flag("bundle", "b"),
        call.flag("resources", "r"),
    ];
    for flag in flags.into_iter().flatten() {
        let last_word = arguments[flag.span.end - 1].as_encoded_bytes();
        assert!(last_word.ends_with(flag.value.as_encoded_bytes()));
    }
}

pub fn lease(input: &[u8]) {
    let lease = match Record::parse(&lease_id(), input, Default::default()) {
        Record::Valid(lease) | Record::Unreadable { guess: lease, .. } => lease,
        Record::Damaged(_) => return,
    };
    assert_eq!(lease.id, lease_id());
    assert!(lease.worth().is_finite());
    assert!(!lease.label("ann").contains(char::is_control));
    assert!(Request::from_record(&lease.request).count > 0);
    // It is judged from another PID namespace, so that no made-up PID is looked at.
    let mut me = Identity::current().clone();
    me.pid_namespace = !lease.pid_namespace;
    assert_ne!(liveness::of_process(&lease, &me), Liveness::Running);
}

pub fn spec(input: &[u8]) {
    drop(GpuContainer::of(input));
    if let Ok(once) = edit(input) {
        let twice = edit(&once).map(|twice| Spec::parse(&twice));
        assert_eq!(twice, Ok(Spec::parse(&once)));
    }
}
