//! Gives GPUs the host's indices.
//!
//! NVML leaves out a GPU that it cannot open and numbers the rest from 0, so that its index 1 may be
//! the host's GPU 2. The kernel module's roster does not change in that way.

use crate::model::gpu::{Gpu, Inventory};
use crate::nvidia::driver::roster::Listed;
use std::collections::BTreeMap;

/// Changes the inventory's indices from NVML's to the roster's. NVML was allowed to open the GPUs
/// in `visible`, and the roster has `listed` GPUs in all.
pub fn renumber(inventory: &mut Inventory, visible: &[&Listed], listed: usize) {
    let mut host_indices = BTreeMap::new();
    let mut spare_indices = (0..).skip(listed);
    inventory.gpus.sort_by_key(|gpu| gpu.index);
    for gpu in &inventory.gpus {
        let index = match listed_as(gpu, inventory.count, visible) {
            Some(listed) => Some(listed.index),
            None if gpu.uuid.is_known() => spare_indices.next(),
            // A reading that names no GPU is dropped, and the GPU that it came from shows as missing.
            None => None,
        };
        if let Some(index) = index {
            host_indices.insert(gpu.index, index);
        }
    }

    inventory
        .gpus
        .retain(|gpu| host_indices.contains_key(&gpu.index));
    for gpu in &mut inventory.gpus {
        gpu.index = host_indices[&gpu.index];
    }
    inventory.links.retain(|link| {
        link.indices
            .iter()
            .all(|index| host_indices.contains_key(index))
    });
    for link in &mut inventory.links {
        link.indices = link.indices.map(|index| host_indices[&index]);
    }
}

fn listed_as<'a>(gpu: &Gpu, nvml_count: usize, visible: &[&'a Listed]) -> Option<&'a Listed> {
    for listed in visible {
        if listed.uuid.as_ref() == Some(&gpu.uuid) || gpu.pci.as_ref() == Some(&listed.pci) {
            return Some(listed);
        }
    }
    // A GPU that failed before it gave its name is known by its position, if NVML left out no other.
    if nvml_count != visible.len() {
        return None;
    }
    visible.get(gpu.index as usize).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::gpu::{GpuUuid, Link};

    /// On a host with the GPUs a, b, c and d. NVML's reading of each is its letter, or `?` if it failed.
    fn host_indices(visible: &str, read: &str) -> (Vec<u32>, Vec<[u32; 2]>) {
        let uuid = |letter: char| GpuUuid(letter.to_string().replace('?', ""));
        let listed = |(index, letter)| Listed {
            index,
            uuid: Some(uuid(letter)),
            ..Listed::default()
        };
        let roster: Vec<Listed> = (0..).zip("abcd".chars()).map(listed).collect();
        let visible: Vec<&Listed> = roster
            .iter()
            .filter(|gpu| visible.contains(&gpu.uuid.as_ref().unwrap().0))
            .collect();
        let gpu = |(index, letter)| Gpu {
            index,
            uuid: uuid(letter),
            ..Gpu::default()
        };
        let mut inventory = Inventory {
            count: read.len(),
            gpus: (0..).zip(read.chars()).map(gpu).collect(),
            links: vec![Link {
                indices: [1, 0],
                distance: 0,
            }],
            ..Inventory::default()
        };
        renumber(&mut inventory, &visible, roster.len());
        let Inventory { gpus, links, .. } = inventory;
        (
            gpus.iter().map(|gpu| gpu.index).collect(),
            links.iter().map(|link| link.indices).collect(),
        )
    }

    #[test]
    fn a_gpu_keeps_its_index_whichever_others_are_left_out() {
        assert_eq!(
            host_indices("abcd", "abcd"),
            (vec![0, 1, 2, 3], vec![[1, 0]])
        );
        assert_eq!(
            host_indices("abcd", "dcba"),
            (vec![3, 2, 1, 0], vec![[2, 3]])
        );
        assert_eq!(host_indices("abcd", "acd"), (vec![0, 2, 3], vec![[2, 0]]));
        assert_eq!(host_indices("bcd", "bd"), (vec![1, 3], vec![[3, 1]]));
    }

    #[test]
    fn a_nameless_reading_is_placed_only_where_that_is_certain() {
        assert_eq!(host_indices("bcd", "b?d"), (vec![1, 2, 3], vec![[2, 1]]));
        assert_eq!(host_indices("abcd", "a?d"), (vec![0, 3], vec![]));
    }

    #[test]
    fn a_gpu_that_the_roster_lacks_takes_no_other_gpus_index() {
        assert_eq!(host_indices("abcd", "az"), (vec![0, 4], vec![[4, 0]]));
    }
}
