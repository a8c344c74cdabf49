use super::*;
use crate::model::lease::{LeaseId, Submitted};
use crate::model::snapshot::Entry;
use crate::model::state::HostState;
use crate::placement::{Denial, Standing};
use crate::testing::{bound, host, waiting};

/// A share of a GPU of 8000 MiB, from its floor, present size and ceiling.
fn share([floor, present, ceiling]: [u64; 3]) -> GpuShare {
    GpuShare {
        range: Range::new(Bytes::mib(floor), Bytes::mib(ceiling)),
        ..bound(1, 0, present).lease.gpus.remove(0)
    }
}

#[test]
fn each_change_by_hand_gives_its_sizes() {
    let mib = Bytes::mib;
    let fixed = [4000; 3];
    let growing = [1000, 4000, 6000];
    for (before, floor, ceiling, used, expected) in [
        (fixed, Some(6000), None, 3000, Ok([6000; 3])),
        (fixed, Some(3000), None, 3000, Ok([3000; 3])),
        (
            fixed,
            Some(2000),
            None,
            3000,
            Err(Misfit::BelowUse(mib(3000))),
        ),
        (
            fixed,
            Some(100),
            None,
            3000,
            Err(Misfit::BelowUse(mib(3000))),
        ),
        (fixed, Some(100), None, 0, Err(Misfit::BelowLeast(mib(576)))),
        (fixed, Some(9000), None, 0, Err(Misfit::AboveGpu(mib(8000)))),
        (fixed, None, Some(9000), 0, Ok([4000, 4000, 8000])),
        (
            fixed,
            None,
            Some(3000),
            0,
            Err(Misfit::BelowFloor(mib(4000))),
        ),
        (fixed, Some(1000), Some(5000), 3000, Ok([1000, 3000, 5000])),
        (growing, Some(2000), None, 3000, Ok([2000, 3000, 6000])),
        (growing, Some(7000), None, 3000, Ok([7000; 3])),
        (
            growing,
            None,
            Some(2000),
            3000,
            Err(Misfit::BelowUse(mib(3000))),
        ),
    ] {
        let [floor, ceiling] =
            [floor, ceiling].map(|size| size.map(|size| Share::Memory(mib(size))));
        let found = by_hand(&share(before), floor, ceiling, mib(used), &Rules::default());
        assert_eq!(
            found,
            expected.map(share),
            "{before:?} to {floor:?} and {ceiling:?}"
        );
    }
}

#[test]
fn growth_on_demand_adds_a_quarter_where_it_can() {
    for (needed, most, expected) in [
        (900, 8000, 1000),
        (2000, 8000, 2560),
        (2000, 2200, 2200),
        (2000, 0, 2000),
        (5800, 8000, 6000),
    ] {
        let found = on_demand(
            &share([1000, 1000, 6000]),
            Bytes::mib(needed),
            Bytes::mib(most),
        );
        assert_eq!(found, share([1000, expected, 6000]), "{needed} of {most}");
    }
}

#[test]
fn giving_back_keeps_the_floor_and_what_is_in_use() {
    for (used, expected) in [(0, 1000), (2999, 3000), (5000, 4000)] {
        let found = without_spare(&share([1000, 4000, 6000]), Bytes::mib(used));
        assert_eq!(found, share([1000, expected, 6000]));
    }
}

#[test]
fn an_idle_share_shrinks_only_if_it_uses_little() {
    for (used, may_regrow, expected) in [
        (1000, true, [1536, 1536, 8000]),
        (1000, false, [1536; 3]),
        (4000, true, [8000; 3]),
    ] {
        let found = while_idle(
            &share([8000; 3]),
            Bytes::mib(used),
            may_regrow,
            &Rules::default(),
        );
        assert_eq!(found, share(expected));
    }
}

/// How far a lease of 2000 MiB could grow beside these others, and why it could go no further.
fn limit_beside(others: Vec<Entry>, quota: Option<f64>) -> (u64, Denial) {
    let mut state = host(&[8000]);
    state.snapshot.living = [vec![of_sweep(bound(1, 0, 2000))], others].concat();
    let lease = &state.snapshot.living[0].lease;
    let growth = Growth::new(&state, lease, &Standing::Direct { uid: 0 }, quota);
    let most = growth.most(&lease.gpus[0]);
    assert!(growth.check(&[lease.gpus[0].with_size(most)]).is_ok());
    let too_much = lease.gpus[0].with_size(most + Bytes::mib(1));
    (
        most.whole_mib(),
        growth.check(&[too_much]).unwrap_err().denial,
    )
}

fn of_sweep(mut entry: Entry) -> Entry {
    entry.lease.submitted = Some(Submitted::default());
    entry
}

#[test]
fn growth_is_a_grant_like_any_other() {
    for (others, expected) in [
        (vec![], 8000),
        (vec![bound(2, 0, 3000)], 5000),
        (vec![waiting(2, "memory=1G")], 8000 - 1024),
        (vec![waiting(2, "count=1")], 2000),
        (vec![of_sweep(waiting(2, "count=1"))], 8000),
    ] {
        assert_eq!(limit_beside(others, None), (expected, Denial::NoRoom));
    }
    assert!(matches!(
        limit_beside(vec![], Some(0.5)),
        (4000, Denial::Quota { .. })
    ));
}

#[test]
fn the_fewest_leases_give_back_and_only_if_that_lets_a_waiter_start() {
    let givers = |request: &str| {
        let mut state = host(&[8000]);
        for number in [1, 2] {
            let mut entry = bound(number, 0, 0);
            entry.lease.gpus = vec![share([1000, 4000, 8000])];
            state.snapshot.living.push(entry);
        }
        state.snapshot.living.push(waiting(3, request));
        let is_enough = |after: &HostState| offers::lets_another_start(&state, after);
        let needed = offers::needed(&state, offers::of_spare(&state), is_enough);
        Vec::from_iter(needed.into_iter().map(|offer| offer.lease))
    };
    assert_eq!(givers("memory=2G"), [1].map(LeaseId::from_number));
    assert_eq!(givers("memory=5G"), [1, 2].map(LeaseId::from_number));
    assert_eq!(givers("count=1"), []);
}
