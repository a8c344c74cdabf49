use super::no_room::flag;
use super::*;
use crate::error::Kind;
use crate::model::gpu::GpuProcess;
use crate::model::rules::Rules;
use crate::placement::{Admission, Claimant, Decision, decide};
use crate::testing::{cards, lease_id, request, use_outside};

const OUTSIDER: u32 = 7;

fn refusal(text: &str, cards: Vec<Card>) -> Error {
    let request = &request(text);
    let occupancy = &Occupancy::of_cards(cards, Vec::new(), Rules::default());
    let Decision::Refuse(denial) = decide(occupancy, &Admission::new(request)) else {
        panic!("{text} was not refused");
    };
    let names = &Names {
        applicants_outsiders: Vec::new(),
        applicant: "bob".into(),
        leases: [(
            lease_id(),
            LeaseName {
                label: "ann/train".into(),
                age_seconds: 7200,
            },
        )]
        .into(),
        outsiders: [(OUTSIDER, "eve (pid 7, python)".into())].into(),
    };
    Refusal {
        request,
        occupancy,
        names,
    }
    .error(&denial)
}

#[test]
fn a_lack_of_room_names_who_has_it_and_the_ways_out() {
    let mut cards = cards(&[8192; 4]);
    cards[0].claim(&request("fraction=0.75"), Claimant::Lease(lease_id()));
    use_outside(&mut cards[1], 7168);
    cards[1].outsiders.push(GpuProcess {
        pid: OUTSIDER,
        used: None,
        computes: true,
    });
    cards[2].cordon = Some("fan".into());
    cards[3].cordon = Some("fan".into());
    let expected = "\
no room for 4GiB (fraction=1/2): the largest share available is 2GiB, on GPU 0
  GPU 0    2GiB room  ann/train, 2h
  GPU 1    1GiB room  eve (pid 7, python) uses 7GiB outside tfgpu
  GPU 2-3  cordoned   fan
start now with tfgpu.memory=2GiB, or queue with: tfgpu run --fraction 1/2 --wait 2h -- …";
    assert_eq!(refusal("fraction=1/2", cards).to_string(), expected);
}

#[test]
fn what_could_never_fit_is_not_sent_to_the_queue() {
    let error = refusal("count=2", cards(&[8192]));
    assert_eq!(
        error.summary,
        "no room for 2 whole GPUs (count=2): this host has only 1 suitable GPU"
    );
    assert!(error.remedy.unwrap().starts_with("ask for less"));
}

#[test]
fn the_first_line_gives_the_real_reason() {
    type Change = fn(&mut [Card]);
    let cordon: Change = |cards| cards[1].cordon = Some("fan".into());
    let cases: [(&str, Change, &str); 5] = [
        ("min-free=500GiB", |_| {}, "the largest GPU has only 8GiB"),
        ("devices=1", cordon, "GPU 1 is cordoned"),
        ("count=2", cordon, "GPU 1 is cordoned"),
        (
            "devices=0 min-free=7G",
            |cards| use_outside(&mut cards[0], 2048),
            "too little memory is free, at most 6GiB",
        ),
        (
            "devices=0",
            |cards| use_outside(&mut cards[0], 970),
            "970MiB of GPU 0 is in use outside tfgpu, which only tfgpu.min-free allows",
        ),
    ];
    for (text, change, expected) in cases {
        let mut cards = cards(&[8192; 2]);
        change(&mut cards);
        let summary = refusal(text, cards).summary;
        assert!(summary.ends_with(&format!("): {expected}")), "{summary}");
    }
}

#[test]
fn a_fault_is_the_hosts_and_a_tiny_share_is_the_requests() {
    let mut faulty = cards(&[8192]);
    faulty[0].gpu.fault = Some(Fault::new("needs a reset", "reboot"));
    let expected = Error::host("no GPU is usable: GPU 0 needs a reset").with_remedy("reboot");
    assert_eq!(refusal("count=1", faulty), expected);
    assert_eq!(refusal("memory=1M", cards(&[8192])).kind, Kind::Request);
}

#[test]
fn a_value_in_a_suggested_command_stays_one_word() {
    assert_eq!(flag(Key::Fraction, "25%"), "--fraction 25%");
    assert_eq!(flag(Key::Model, "RTX $(id)"), "--model 'RTX $(id)'");
}
