//! Requests, restarts, stops and kills at random, against a model that knows only what workloads were told.

mod worker;

use crate::support::*;
use proptest::test_runner::{RngAlgorithm, TestRng};
use std::collections::BTreeMap;
use std::sync::{Mutex, RwLock};
use worker::Worker;

const GPUS: usize = 4;
const WORKERS: u8 = 6;

#[derive(Default)]
struct Model {
    /// The MiB that running workloads hold on each GPU.
    held: Mutex<[u64; GPUS]>,
    tally: Mutex<BTreeMap<&'static str, usize>>,
    /// A direct request may take a stopped container's room. A restart keeps those out, and then
    /// must succeed, whatever the queue does meanwhile.
    direct_requests: RwLock<()>,
}

impl Model {
    fn count(&self, what: &'static str) {
        *self.tally.lock().unwrap().entry(what).or_default() += 1;
    }
}

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

fn random_for(seed: u64, worker: u8) -> TestRng {
    let mut bytes = [worker; 32];
    bytes[..8].copy_from_slice(&seed.to_le_bytes());
    TestRng::from_seed(RngAlgorithm::ChaCha, &bytes)
}

/// `STRESS_OPERATIONS` makes a longer run, and `STRESS_SEED` a different one.
#[test]
fn no_card_is_ever_overbooked_and_all_room_returns() {
    let operations = setting("STRESS_OPERATIONS", 600);
    let seed = setting("STRESS_SEED", 1);
    let host = Host::new(GPUS.try_into().unwrap());
    host.configure("pending_timeout = '300ms'\nrestart_grace = '1h'");
    let model = Model::default();
    std::thread::scope(|threads| {
        for number in 0..WORKERS {
            let mut worker = Worker::new(&host, &model, random_for(seed, number));
            threads.spawn(move || worker.work(operations.div_ceil(WORKERS.into())));
        }
    });

    until("pending leases expire", || host.leases().is_empty());
    assert!(host.waiters().is_empty());
    host.grant(&format!("count={GPUS}"));
    assert_eq!(host.ledger_files(), FILES_PER_LEASE);
    let tally = model.tally.into_inner().unwrap();
    println!("{operations} operations, seed {seed}: {tally:?}");
    for what in [
        "granted",
        "refused",
        "tfgpu killed",
        "restarted",
        "queued",
        "started from the queue",
        "stopped",
    ] {
        assert!(tally.contains_key(what), "{tally:?}");
    }
}
