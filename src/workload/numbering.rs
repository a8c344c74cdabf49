//! What a workload's GPUs are called in `CUDA_VISIBLE_DEVICES`.

use super::FrameworkLimits;
use crate::model::gpu::Inventory;
use crate::text::join;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Numbering {
    /// The workload can open no other GPU, so CUDA numbers its own from 0.
    Confined,
    /// By the host's numbers, which are right even for a program that gets past the library and the loader.
    Hosts,
    /// The host's numbers are uncertain. Some programs cannot read UUIDs.
    Uuids,
}

impl Numbering {
    /// CUDA leaves out a GPU that it cannot open, and numbers MIG devices in its own way. A cordoned GPU
    /// has not been read, and may be about to leave. If a program loses `CUDA_DEVICE_ORDER`, the fastest model
    /// comes first.
    pub fn for_job(inventory: &Inventory) -> Self {
        let mut gpus = (0..).zip(&inventory.gpus);
        let are_plain =
            gpus.all(|(number, gpu)| gpu.index == number && gpu.was_read() && gpu.mig.is_none());
        let are_alike = inventory
            .gpus
            .windows(2)
            .all(|pair| pair[0].name == pair[1].name);
        if are_plain && are_alike && inventory.gpus.len() == inventory.count {
            return Self::Hosts;
        }
        Self::Uuids
    }

    pub(super) fn spell(self, limits: &FrameworkLimits) -> String {
        let gpus = limits.gpus.iter();
        match self {
            Self::Confined => join(0..gpus.len(), ","),
            Self::Hosts => join(gpus.map(|gpu| gpu.index), ","),
            Self::Uuids => join(gpus.map(|gpu| &gpu.uuid), ","),
        }
    }
}

/// Orders a job's GPUs so that a number means the same GPU whether it is the host's, or counts the job's
/// own from 0. With the host's GPUs 1 and 2, the order is 2 and 1.
pub(super) fn arranged(limits: &FrameworkLimits) -> FrameworkLimits {
    let count = limits.gpus.len();
    let (in_place, mut gpus): (Vec<_>, Vec<_>) = limits
        .gpus
        .iter()
        .cloned()
        .partition(|gpu| (gpu.index as usize) < count);
    for gpu in in_place {
        gpus.insert((gpu.index as usize).min(gpus.len()), gpu);
    }
    FrameworkLimits {
        gpus,
        ..limits.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fault::Fault;
    use crate::model::gpu::Mig;
    use crate::testing::{host, limits};

    #[test]
    fn a_hosts_number_that_could_also_be_a_position_is_at_that_position() {
        for (granted, expected) in [
            (&[2][..], "2"),
            (&[0, 1], "0,1"),
            (&[1, 2], "2,1"),
            (&[2, 3], "2,3"),
            (&[1, 3, 4, 5], "4,1,5,3"),
        ] {
            let mut limits = limits("count=6", &[8000; 6]);
            limits.gpus.retain(|gpu| granted.contains(&gpu.index));
            assert_eq!(Numbering::Hosts.spell(&arranged(&limits)), expected);
        }
    }

    #[test]
    fn numbers_are_used_only_if_the_gpus_are_alike_plain_and_read() {
        type Change = fn(&mut Inventory);
        let cases: [(Change, Numbering); 6] = [
            (|_| {}, Numbering::Hosts),
            (
                |host| host.gpus[0].name = "NVIDIA T4".into(),
                Numbering::Uuids,
            ),
            (|host| host.gpus[0].unopened = true, Numbering::Uuids),
            (
                |host| host.gpus[0].fault = Some(Fault::new("", "")),
                Numbering::Uuids,
            ),
            (
                |host| host.gpus[1].mig = Some(Mig::default()),
                Numbering::Uuids,
            ),
            (|host| host.gpus.truncate(1), Numbering::Uuids),
        ];
        for (change, expected) in cases {
            let mut inventory = host(&[8000; 2]).inventory;
            change(&mut inventory);
            assert_eq!(Numbering::for_job(&inventory), expected);
        }
    }
}
