//! What must hold for any input to the parsers that we wrote. `fuzz/` and the property tests call these.

#![allow(clippy::unwrap_used)]

use crate::engines::runc::args::Call;
use crate::host::users::Identity as Me;
use crate::ledger::{Lease, LeaseId, Life};
use crate::model::request::Request;
use crate::model::units::Bytes;
use crate::testing::edit;
use crate::workload::oci::{Spec, Subject};
use std::{ffi::OsString, os::unix::ffi::OsStringExt};

/// Lines of `KEY=VALUE`.
pub fn request(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let pairs = text.split('\n').filter_map(|line| line.split_once('='));
    match Request::from_annotations(pairs.map(|(key, value)| (format!("tfgpu.{key}"), value))) {
        Ok(None) => {}
        Ok(Some(read)) => {
            let capacity = Bytes::mib(81_080);
            assert!(read.typed.contains_key("memory") || read.share.on(capacity) <= capacity);
            assert!(!read.summary().contains(char::is_control));
            assert_eq!(
                read.pinned(read.assigned("main").unwrap_or_default()).share,
                read.share
            );
            assert_eq!(Request::from_typed(read.typed.clone()), Ok(read));
        }
        Err(error) => assert!(!error.message().contains(char::is_control), "{error:?}"),
    }
}

/// Arguments with a space between them.
pub fn argv(input: &[u8]) {
    let arguments: Vec<OsString> = input
        .split(|byte| *byte == b' ')
        .map(|word| OsString::from_vec(word.into()))
        .collect();
    let call = Call::parse(&arguments);
    let flags = [
        call.global("config"),
        call.global("root"),
        call.flag("bundle", "b"),
        call.flag("resources", "r"),
    ];
    for flag in flags.into_iter().flatten() {
        assert!(
            arguments[flag.span.clone()]
                .last()
                .unwrap()
                .as_encoded_bytes()
                .ends_with(flag.value.as_encoded_bytes())
        );
    }
}

pub fn lease(input: &[u8]) {
    let id = LeaseId::parse("0123456789abcdef").unwrap();
    let Ok(lease) = Lease::parse(&id, input) else {
        return;
    };
    assert_eq!(lease.id, id);
    assert!(lease.worth().is_finite() && !lease.label().contains(char::is_control));
    // From another PID namespace, so that no made-up PID is looked at.
    let mut me = Me::current().clone();
    me.pid_namespace = !lease.pid_namespace;
    assert_ne!(lease.life(&me), Life::Running);
    drop(Request::from_typed(lease.request));
}

pub fn spec(input: &[u8]) {
    drop(Subject::of(input));
    if let Ok(once) = edit(input) {
        assert_eq!(Spec::parse(&edit(&once).unwrap()), Spec::parse(&once));
    }
}
