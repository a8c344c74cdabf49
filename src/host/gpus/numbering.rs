//! Gives GPUs the host's indices.
//!
//! NVML leaves out a GPU that it cannot open and numbers the rest from 0, so that its index 1 may be
//! the host's GPU 2. The kernel module's roster does not change in that way.

use super::roster::Listed;
use crate::model::gpu::{Gpu, Link};

/// Changes NVML's indices in `gpus` and `links` to the roster's. NVML counted `count` GPUs, and was
/// allowed to open those in `visible`. The host has `listed` GPUs in all.
pub fn renumber(
    gpus: &mut Vec<Gpu>,
    links: &mut Vec<Link>,
    count: usize,
    visible: &[&Listed],
    listed: usize,
) {
    let mut renumbered = Vec::new();
    let mut unlisted = (0..).skip(listed);
    gpus.sort_by_key(|gpu| gpu.index);
    gpus.retain_mut(|gpu| {
        let index = match listed_as(gpu, count, visible) {
            Some(listed) => Some(listed.index),
            None if gpu.uuid.0.is_empty() => None,
            None => unlisted.next(),
        };
        // A reading that names no GPU is dropped, and the GPU that it came from shows as missing.
        let Some(index) = index else { return false };
        renumbered.push((gpu.index, index));
        gpu.index = index;
        true
    });
    let host_index = |old: u32| {
        renumbered
            .iter()
            .find(|(nvml, _)| *nvml == old)
            .map(|(_, host)| *host)
    };
    links.retain_mut(|link| {
        let [Some(first), Some(second)] = link.indices.map(host_index) else {
            return false;
        };
        link.indices = [first, second];
        true
    });
}

fn listed_as<'a>(gpu: &Gpu, count: usize, visible: &[&'a Listed]) -> Option<&'a Listed> {
    let same = |listed: &&&Listed| {
        listed.uuid.as_ref() == Some(&gpu.uuid) || gpu.pci.as_ref() == Some(&listed.pci)
    };
    if let Some(listed) = visible.iter().find(same) {
        return Some(listed);
    }
    // A GPU that failed before it gave its name is known by its place, if NVML left out no other.
    if count == visible.len() {
        visible.get(gpu.index as usize).copied()
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::gpu::GpuUuid;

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
        let mut gpus: Vec<Gpu> = (0..).zip(read.chars()).map(gpu).collect();
        let mut links = vec![Link {
            indices: [1, 0],
            distance: 0,
        }];
        renumber(&mut gpus, &mut links, read.len(), &visible, roster.len());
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
