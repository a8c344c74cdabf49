use super::*;
use crate::error::Kind;
use crate::testing::{request, seeded};
use proptest::prelude::*;
use strum::VariantArray;

fn parse(pairs: &[(&str, &str)]) -> Result<Option<Request>> {
    Request::from_annotations(pairs.iter().copied())
}

#[test]
fn other_annotations_are_no_request() {
    assert_eq!(
        parse(&[("tfgpu", "1"), ("io.tfgpu.fraction", "1"), ("tfgpué", "1")]),
        Ok(None)
    );
}

#[test]
fn keys_and_values_are_read_as_typed() {
    let typed = [
        ("TFGPU.Fraction", " \"25%\" "),
        ("tfgpu.MIN_FREE", "'2 gb'"),
        ("tfgpu.devices", "[0, 2-3 GPU-AB12]"),
        ("tfgpu.policy", "Pack\r\n"),
        ("tfgpu.allow_growth", "No"),
        ("tfgpu.fallback", "CPU"),
        ("tfgpu.model", "“A100”"),
    ];
    let got = parse(&typed).unwrap().unwrap();
    assert_eq!(got.share.on(Bytes::mib(4000)), Bytes::mib(1000));
    assert_eq!(got.min_free, Some(Bytes::mib(2048)));
    assert_eq!(
        got.devices,
        [
            Selector::Indices(0, 0),
            Selector::Indices(2, 3),
            Selector::Uuid("ab12".into())
        ]
    );
    assert_eq!(
        (got.policy, got.allow_growth, got.fallback),
        (Some(Policy::Pack), false, Fallback::Cpu)
    );
    assert_eq!((got.model, got.count), (Models::parse("a100").ok(), 1));
}

#[test]
fn no_share_or_all_of_one_is_a_whole_gpu() {
    for text in [
        "count=1",
        "fraction=1",
        "fraction=100%",
        "fraction=2/2",
        "devices=all",
        "model=x",
    ] {
        assert!(request(text).is_whole(), "{text}");
    }
}

#[test]
fn mistakes_are_named_with_a_remedy() {
    let long = "0 ".repeat(3000);
    let cases: &[(&[(&str, &str)], &str)] = &[
        (&[("tfgpu.fraction", "25")], "did you mean 25%"),
        (
            &[("tfgpu.fraction", "8GiB")],
            "did you mean tfgpu.memory=8GiB",
        ),
        (&[("tfgpu.fraction", "0")], "must be above 0"),
        (&[("tfgpu.fraction", "150%")], "use tfgpu.count"),
        (&[("tfgpu.fraction", " ")], "has no value"),
        (&[("tfgpu.fracton", "0.5")], "did you mean tfgpu.fraction?"),
        (&[("tfgpu.mem", "8G")], "did you mean tfgpu.memory?"),
        (&[("tfgpu.wait", "2h")], "tfgpu run --wait"),
        (&[("tfgpu.memory", "8")], "write 8GiB or 8MiB"),
        (
            &[("tfgpu.memory", "8G"), ("tfgpu.fraction", "1")],
            "keep one",
        ),
        (&[("tfgpu.count", "1"), ("TFGPU.count", "2")], "given twice"),
        (&[("tfgpu.count", "0")], "from 1 to 256"),
        (&[("tfgpu.devices", "3-1")], "not a GPU's index or UUID"),
        (&[("tfgpu.devices", "-1")], "not a GPU's index or UUID"),
        (&[("tfgpu.devices", ",")], "empty list"),
        (&[("tfgpu.devices", &long)], "over 4096 bytes"),
        (&[("tfgpu.policy", "pack")], "asks for no GPU"),
        (
            &[("tfgpu.count", "1"), ("tfgpu.policy", "best")],
            "write auto or spread or pack",
        ),
    ];
    for (pairs, expected) in cases {
        let error = parse(pairs).unwrap_err();
        assert_eq!(error.kind, Kind::Request);
        assert!(
            error.to_string().contains(expected),
            "{} lacks {expected}",
            error
        );
    }
}

#[test]
fn what_tfgpu_itself_wrote_is_parsed_once() {
    let typed = [
        ("tfgpu.count", "2"),
        ("tfgpu.lease", "00000000000000ab"),
        ("tfgpu.assigned", "main=GPU-a,GPU-b side="),
    ];
    let got = parse(&typed).unwrap().unwrap();
    assert_eq!(got.handover, Some(LeaseId::from_number(0xab)));
    let assigned = got.assigned.unwrap();
    let counts = ["main", "side", "other"].map(|name| assigned.gpus_of(name).map(<[_]>::len));
    assert_eq!(counts, [Some(2), Some(0), None]);
    assert_eq!(assigned.to_string(), "main=GPU-a,GPU-b side=");
}

#[test]
fn a_waiters_record_keeps_all_that_decides_its_gpu() {
    let asked = request("fraction=1/4 count=2 min-free=1G devices=0-3 model=A100 policy=pack");
    let read_back = Request {
        typed: asked.typed.clone(),
        ..Request::from_record(&asked.waiter_record())
    };
    assert_eq!(read_back, asked);
}

#[test]
fn a_record_from_a_newer_release_keeps_the_settings_that_are_known() {
    let record = [("count", "2"), ("priority", "high"), ("policy", "nearest")];
    let record = record.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let found = Request::from_record(&record.into());
    assert_eq!((found.count, found.policy), (2, None));
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn any_text_is_a_request_or_a_one_line_refusal(
        pairs in prop::collection::vec(
            (prop::sample::select(Key::VARIANTS), r"[0-9.,/% -]{0,8}[a-zA-Z]{0,3}|(?s).{0,12}"),
            1..4,
        )
    ) {
        // As pairs too: a value keeps its line breaks, and a tfgpu key is never passed over.
        match Request::from_annotations(pairs.iter().map(|(key, value)| (key.to_string(), value))) {
            Ok(read) => {
                let read = read.unwrap();
                prop_assert_eq!(Request::from_settings(read.typed.clone(), read.spelling), Ok(read));
            }
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{:?}", error),
        }
        let lines: String = pairs.iter().map(|(key, value)| format!("{}={value}\n", key.name())).collect();
        crate::fuzzing::request(lines.as_bytes());
    }

    #[test]
    fn every_spelling_of_a_fraction_is_the_same_share(percent in 1..100u64, mib in 1..200_000u64) {
        for text in [format!("{percent}%"), format!("0.{percent:02}"), format!("0,{percent:02}"), format!("{percent}/100")] {
            let share = request(&format!("fraction={text}")).share;
            prop_assert_eq!(share.on(Bytes::mib(mib)), Bytes::mib(mib * percent / 100));
        }
    }
}
