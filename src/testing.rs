//! Builders that unit tests share.

use crate::model::gpu::{Gpu, GpuUuid};
use crate::model::request::Request;
use crate::model::units::Bytes;
use crate::placement::{Card, Rules};

#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases,
        rng_seed: RngSeed::Fixed(20_261_225),
        failure_persistence: None,
        ..Config::default()
    }
}

/// From text like `fraction=0.25 count=2`.
pub fn request(text: &str) -> Request {
    let pairs = text.split(' ').map(|pair| pair.split_once('=').unwrap());
    Request::from_annotations(pairs.map(|(key, value)| (format!("tfgpu.{key}"), value)))
        .unwrap()
        .unwrap()
}

/// Idle cards with these capacities in MiB.
pub fn cards(capacities: &[u64]) -> Vec<Card> {
    let gpu = |(index, mib): (u32, &u64)| Gpu {
        index,
        uuid: GpuUuid(format!("GPU-{index:04}aaaa")),
        name: format!("Model {mib}"),
        capacity: Bytes::mib(*mib),
        ..Gpu::default()
    };
    (0..)
        .zip(capacities)
        .map(gpu)
        .map(|gpu| Card {
            gpu,
            ..Card::default()
        })
        .collect()
}

/// Gives `spec` one made-up GPU, as an allocation would.
pub fn edit(spec: &[u8]) -> crate::error::Result<Vec<u8>> {
    use crate::host::driver::nodes::Node;
    use crate::host::driver::{Files, HostFile};
    use crate::workload::oci::{Gpus, Hooks, Spec};
    let mut spec = Spec::parse(spec)?;
    spec.undo_edits();
    let (request, cards, rules) = (request("fraction=0.5"), cards(&[8000]), Rules::default());
    let grants = crate::placement::place(&request, &cards, &[], &rules).unwrap();
    let limits = crate::workload::limits::Limits::new(
        &request,
        &grants,
        &cards,
        &Default::default(),
        Default::default(),
    );
    let library = HostFile {
        source: "/driver/libcuda.so.1.2".into(),
        name: "libcuda.so.1".into(),
    };
    let files = Files {
        libraries: vec![library],
        smi: Some("/driver/smi".into()),
        sockets: Vec::new(),
    };
    let node = Node {
        path: "/dev/nvidia3".into(),
        source: "/dev/nvidia3".into(),
        major: 195,
        minor: 3,
    };
    let gpus = Gpus {
        major: Some(195),
        driver_version: "1.2".into(),
        ..Gpus::default()
    };
    let lease = crate::ledger::LeaseId::parse("0123456789abcdef").unwrap();
    let (folder, target) = ("/ledger/files".as_ref(), spec.target(&gpus));
    let edits = crate::workload::Edits::for_container(
        &lease,
        &limits,
        true,
        folder,
        &target,
        (&files, vec![node]),
    );
    spec.apply(
        &edits,
        &gpus,
        &Hooks {
            program: "/tfgpu".into(),
            lease,
            arguments: Vec::new(),
            timeout_seconds: 1,
        },
    )?;
    Ok(spec.to_bytes())
}
