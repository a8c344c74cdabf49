//! Fuzzes the parser that `PARSER` names. See `run`.

#![no_main]

use std::sync::LazyLock;
use tfgpu::fuzzing;

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("request") => fuzzing::request,
    Ok("argv") => fuzzing::argv,
    Ok("lease") => fuzzing::lease,
    Ok("spec") => fuzzing::spec,
    _ => panic!("set PARSER to request, argv, lease or spec"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
