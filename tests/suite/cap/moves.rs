//! Allocations, frees and synchronisations of every kind, in any order. `tests/cuda/moves.c` makes them.

use crate::support::cap::*;
use crate::support::driver::compile;
use crate::support::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const SHARE_MIB: u64 = 8192;
/// Pools grow by this much, so with sizes that are multiples of it, whether a request fits is exact.
const STEP_MIB: u64 = 32;
const KINDS: u8 = 9;
const DEFAULT_POOL: u8 = 5;
const OWN_POOL: u8 = 6;
/// The default stream, two of the program's, and one of a green context.
const STREAMS: u8 = 4;
const GREEN_STREAM: u8 = 3;
const NO_STREAM: u8 = STREAMS;

#[derive(Clone, Copy, Debug)]
enum Move {
    Take {
        kind: u8,
        stream: u8,
        mib: u64,
    },
    /// Frees one of the allocations that are held.
    Free {
        which: usize,
        stream: u8,
    },
    /// Launches a graph that allocates and frees.
    Launch {
        stream: u8,
        mib: u64,
    },
    /// Begins a capture on another stream, which must survive the moves up to the next graph or synchronisation.
    Capture,
    Synchronize {
        stream: u8,
    },
}

impl Move {
    fn word(self) -> String {
        match self {
            Self::Take { kind, stream, mib } => format!("t,{kind},{stream},{mib}"),
            Self::Free { which, stream } => format!("f,{which},{stream},0"),
            Self::Launch { stream, mib } => format!("g,0,{stream},{mib}"),
            Self::Capture => "c,0,0,0".into(),
            Self::Synchronize { stream } => format!("s,0,{stream},0"),
        }
    }
}

fn any_move() -> impl Strategy<Value = Move> {
    let size = || (1..=160u64).prop_map(|steps| steps * STEP_MIB);
    let kind = prop_oneof![0..KINDS, DEFAULT_POOL..KINDS];
    prop_oneof![
        5 => (kind, 0..STREAMS, size()).prop_map(|(kind, stream, mib)| Move::Take { kind, stream, mib }),
        4 => (0..64usize, 0..=NO_STREAM).prop_map(|(which, stream)| Move::Free { which, stream }),
        1 => (0..STREAMS, size()).prop_map(|(stream, mib)| Move::Launch { stream, mib }),
        1 => Just(Move::Capture),
        1 => (0..=NO_STREAM).prop_map(|stream| Move::Synchronize { stream }),
    ]
}

/// Checks that a request is granted exactly if it fits, and that no move leaves the share overdrawn.
fn check(host: &Host, moves: &[Move]) {
    let said = job(host, &format!("--memory {SHARE_MIB}MiB"))
        .arg(compile("cuda/moves.c", ""))
        .args(moves.iter().map(|step| step.word()))
        .ok();
    assert_eq!(said.lines().count(), moves.len());
    let mut live = Vec::new();
    for (step, line) in moves.iter().zip(said.lines()) {
        let room = SHARE_MIB - CONTEXT_MIB - live.iter().sum::<u64>();
        let mut expected = 0;
        match *step {
            Move::Take { mib, .. } | Move::Launch { mib, .. } if mib > room => {
                expected = cuda::OUT_OF_MEMORY;
            }
            Move::Take { mib, .. } => live.push(mib),
            Move::Free { which, .. } if !live.is_empty() => {
                live.swap_remove(which % live.len());
            }
            _ => {}
        }
        let (code, held) = line.split_once(' ').unwrap();
        assert_eq!(
            code,
            expected.to_string(),
            "{step:?} with {room} MiB of room"
        );
        assert!(
            held.parse::<u64>().unwrap() <= SHARE_MIB,
            "{held} MiB after {step:?}"
        );
    }
}

fn take(kind: u8, stream: u8, mib: u64) -> Move {
    Move::Take { kind, stream, mib }
}

#[test]
fn any_moves_stay_within_the_share_and_get_all_that_fits() {
    let host = capping_host(1);
    let mut runner = TestRunner::new(Config {
        cases: 60,
        max_shrink_iters: 50,
        rng_seed: RngSeed::Fixed(20_261_231),
        failure_persistence: None,
        ..Config::default()
    });
    let outcome = runner.run(&prop::collection::vec(any_move(), 1..60), |moves| {
        check(&host, &moves);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_pool_does_not_outgrow_the_share_while_another_streams_free_is_under_way() {
    let host = capping_host(1);
    let free = Move::Free {
        which: 0,
        stream: 1,
    };
    let moves = [
        take(DEFAULT_POOL, 1, 5120),
        free,
        take(DEFAULT_POOL, 2, 5120),
        take(DEFAULT_POOL, 2, 2048),
    ];
    check(&host, &moves);
    assert_eq!(peak_mib(&host), CONTEXT_MIB + 5120 + 2048);
}

#[test]
fn a_pool_that_has_grown_too_far_gives_all_of_that_back() {
    let mut host = capping_host(1);
    host.driver_quirk(Quirk::Defect("fragments"));
    let free = Move::Free {
        which: 0,
        stream: 1,
    };
    let moves = [
        take(OWN_POOL, 1, 5120),
        free,
        Move::Capture,
        take(OWN_POOL, 1, 5120),
        take(0, 0, 2048),
    ];
    check(&host, &moves);
}

#[test]
fn a_green_contexts_stream_is_charged() {
    check(
        &capping_host(1),
        &[take(DEFAULT_POOL, GREEN_STREAM, 5120); 4],
    );
}

#[test]
fn a_stream_whose_gpu_cannot_be_found_gets_nothing() {
    let mut host = capping_host(1);
    host.driver_quirk(Quirk::Fails("cuStreamGetGreenCtx", nvml::UNKNOWN));
    let said = job(&host, "--memory 8GiB")
        .arg(compile("cuda/moves.c", ""))
        .arg(take(DEFAULT_POOL, GREEN_STREAM, 20_480).word())
        .ok();
    assert_eq!(said, format!("{} {CONTEXT_MIB}\n", cuda::NOT_SUPPORTED));
}
