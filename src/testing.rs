//! Builders that the unit tests and the fuzzer share.

use crate::error::Result;
use crate::model::driver::{DeviceNode, DriverFiles, HostFile, SMI};
use crate::model::gpu::{Gpu, GpuUuid};
use crate::model::lease::LeaseId;
use crate::model::request::Request;
use crate::model::rules::Rules;
use crate::model::units::Bytes;
use crate::placement::{Admission, Card, Decision, Occupancy, decide};
use crate::workload::oci::{DeviceFacts, Hooks, Spec};
use crate::workload::{Edits, FrameworkLimits, Provision};

#[cfg(test)]
pub use for_tests::*;

/// The ID in `LEASE_FORMAT_1`.
pub fn lease_id() -> LeaseId {
    LeaseId::from_number(0x0123_4567_89ab_cdef)
}

/// The UUID of the GPU at `index` in `cards`.
pub fn uuid(index: u32) -> GpuUuid {
    GpuUuid(format!("GPU-{index:04}aaaa"))
}

/// From text like `fraction=0.25 count=2`.
pub fn request(text: &str) -> Request {
    let pairs = text.split(' ').map(|pair| pair.split_once('=').unwrap());
    let annotations = pairs.map(|(key, value)| (format!("tfgpu.{key}"), value));
    Request::from_annotations(annotations).unwrap().unwrap()
}

/// Idle cards with these capacities in MiB.
pub fn cards(capacities: &[u64]) -> Vec<Card> {
    let mut cards = Vec::new();
    for (index, mib) in (0..).zip(capacities) {
        let gpu = Gpu {
            index,
            uuid: uuid(index),
            name: format!("Model {mib}"),
            capacity: Bytes::mib(*mib),
            ..Gpu::default()
        };
        cards.push(Card {
            gpu,
            ..Card::default()
        });
    }
    cards
}

/// What the request gets on idle GPUs with these capacities in MiB.
pub fn limits(text: &str, capacities: &[u64]) -> FrameworkLimits {
    let request = request(text);
    let occupancy = Occupancy::of_cards(cards(capacities), Vec::new(), Rules::default());
    let Decision::Grant(placement) = decide(&occupancy, &Admission::new(&request)) else {
        panic!("{text} does not fit");
    };
    FrameworkLimits::new(&request, &placement, occupancy.rules.context_reserve)
}

pub fn driver_files() -> DriverFiles {
    let libcuda = HostFile {
        source: "/driver/libcuda.so.1.2".into(),
        name: "libcuda.so.1".into(),
    };
    DriverFiles {
        libraries: vec![libcuda],
        programs: vec![HostFile {
            source: "/driver/nvidia-smi".into(),
            name: SMI.into(),
        }],
        ..DriverFiles::default()
    }
}

/// Gives a spec one made-up GPU, as a start would.
pub fn edit(spec: &[u8]) -> Result<Vec<u8>> {
    let mut spec = Spec::parse(spec)?;
    spec.undo_edits();
    let devices = DeviceFacts {
        gpu_major: Some(195),
        ..DeviceFacts::default()
    };
    let facts = spec.facts(devices);
    let limits = limits("fraction=0.5", &[8000]);
    let mut edits = Edits::for_container(
        &lease_id(),
        &limits,
        format!("/ledger/{}.files", lease_id()).as_ref(),
        &facts,
        Some(&Provision::plain(&driver_files())),
    );
    edits.devices.facts = devices;
    edits.devices.nodes.push(DeviceNode {
        path: "/dev/nvidia3".into(),
        source: "/dev/nvidia3".into(),
        major: 195,
        minor: 3,
    });
    edits.hooks = Some(Hooks {
        program: "/tfgpu".into(),
        lease: lease_id(),
        arguments: Vec::new(),
        search_path: "/bin",
        timeout_seconds: 1,
    });
    spec.apply(&edits)?;
    Ok(spec.to_bytes())
}

#[cfg(test)]
mod for_tests {
    use super::*;
    use crate::model::lease::{GpuShare, Lease, State};
    use crate::model::snapshot::{Entry, Liveness};
    use crate::model::state::HostState;
    use proptest::test_runner::{Config, RngSeed};

    /// Format 1 as it was first written. Every later release must read it whole.
    pub const LEASE_FORMAT_1: &str = include_str!("../tests/fixtures/lease-v1.json");

    pub fn seeded(cases: u32) -> Config {
        Config {
            cases,
            rng_seed: RngSeed::Fixed(20_261_225),
            failure_persistence: None,
            ..Config::default()
        }
    }

    pub fn use_outside(card: &mut Card, mib: u64) {
        card.outside = Bytes::mib(mib);
        card.gpu.used += card.outside;
    }

    /// A host with idle GPUs of these capacities in MiB, and an empty ledger.
    pub fn host(capacities: &[u64]) -> HostState {
        let gpus: Vec<Gpu> = cards(capacities).into_iter().map(|card| card.gpu).collect();
        let mut state = HostState::default();
        state.inventory.count = gpus.len();
        state.inventory.uuids = Some(gpus.iter().map(|gpu| gpu.uuid.clone()).collect());
        state.inventory.gpus = gpus;
        state
    }

    /// `number` is both the record's ID and its order in the ledger.
    fn entry(number: u64, state: State) -> Entry {
        let lease = Lease {
            id: LeaseId::from_number(number),
            since: number,
            locked: true,
            state,
            ..Lease::default()
        };
        Entry {
            lease,
            liveness: Liveness::Running,
            own: true,
            file: Default::default(),
        }
    }

    /// A running lease of `mib` on one GPU of 8000 MiB.
    pub fn bound(number: u64, gpu_index: u32, mib: u64) -> Entry {
        let mut entry = entry(number, State::Bound);
        entry.lease.gpus.push(GpuShare::fixed(
            uuid(gpu_index),
            Bytes::mib(mib),
            Bytes::mib(8000),
        ));
        entry
    }

    pub fn waiting(number: u64, text: &str) -> Entry {
        let mut entry = entry(number, State::Waiting);
        entry.lease.request = request(text).waiter_record();
        entry.lease.time_ms = request(text).time.map(crate::model::time::millis);
        entry.lease.grace_ms = request(text).grace.map(crate::model::time::millis);
        entry
    }
}
