//! What GPU numbers mean in a workload that could open other people's GPUs: they mean its own.
//!
//! The numbers from 0 count its GPUs, and so do the host's numbers for them. `src/workload/numbering.rs`
//! orders the GPUs so that the two never disagree. `hooks/python/_tfgpu/numbering.py` has the same rules.

use crate::system;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::CStr;

pub const CHOICE: &CStr = c"CUDA_VISIBLE_DEVICES";

pub struct Numbering {
    pub uuids: Vec<String>,
    /// What tfgpu called each GPU in `CUDA_VISIBLE_DEVICES`.
    spellings: Vec<String>,
}

impl Numbering {
    /// `None` in a workload that can open no GPU but its own.
    pub fn of_this_process() -> Option<Self> {
        let spellings = system::variable(c"TFGPU_VISIBLE_DEVICES")?;
        Some(Self::new(&system::variable(c"TFGPU_GPUS")?, &spellings))
    }

    fn new(uuids: &str, spellings: &str) -> Self {
        let items = |list: &str| list.split_terminator(',').map(String::from).collect();
        Self {
            uuids: items(uuids),
            spellings: items(spellings),
        }
    }

    /// The UUIDs that a value of `CUDA_VISIBLE_DEVICES` means. `None` if it names a GPU that is not the
    /// workload's, or more than it has. As in CUDA, the list ends before an entry such as `-1`.
    pub fn translate(&self, choice: &str) -> Option<String> {
        // Work that has fallen back to the CPU goes on there.
        if self.uuids.is_empty() || choice == "all" {
            return Some(self.uuids.join(","));
        }
        let mut chosen = Vec::new();
        for entry in entries(choice).take_while(|entry| names_gpu(entry)) {
            let uuid = self.uuids.get(self.position_of(entry)?)?.as_str();
            if chosen.contains(&uuid) {
                return None;
            }
            chosen.push(uuid);
        }
        Some(chosen.join(","))
    }

    fn position_of(&self, entry: &str) -> Option<usize> {
        match entry.parse() {
            Ok(number) if number < self.uuids.len() => Some(number),
            Ok(_) => self.spellings.iter().position(|spelling| spelling == entry),
            Err(_) => self.uuids.iter().position(|uuid| uuid.starts_with(entry)),
        }
    }
}

pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(|entry| entry.trim_matches([' ', '\t', '\r', '\n', '"', '\'']))
}

fn names_gpu(entry: &str) -> bool {
    entry.starts_with(|c: char| c.is_ascii_digit())
        || entry.starts_with("GPU-")
        || entry.starts_with("MIG-")
}

/// NVML's GPUs with the workload's own first, and the others after them in the host's order.
pub struct OwnFirst {
    /// NVML's index of each of the workload's GPUs.
    pub own: Vec<u32>,
}

impl OwnFirst {
    pub fn real_index(&self, shown: u32) -> u32 {
        if let Some(own) = self.own.get(shown as usize) {
            return *own;
        }
        let mut sorted = self.own.clone();
        sorted.sort_unstable();
        let mut real = shown - self.count_own(|_| true);
        for own in sorted {
            real += u32::from(own <= real);
        }
        real
    }

    pub fn shown_index(&self, real: u32) -> u32 {
        match (0..).zip(&self.own).find(|(_, own)| **own == real) {
            Some((position, _)) => position,
            None => real + self.count_own(|own| own > real),
        }
    }

    fn count_own(&self, is_counted: impl Fn(u32) -> bool) -> u32 {
        self.own.iter().map(|own| u32::from(is_counted(*own))).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_means_the_workloads_own_gpus_or_is_refused() {
        for line in include_str!("../../../tests/fixtures/numbering.txt")
            .lines()
            .skip(1)
        {
            let [uuids, spellings, choice, expected] = Vec::from_iter(line.split('|'))[..] else {
                panic!("{line}");
            };
            let found = Numbering::new(uuids, spellings).translate(choice);
            assert_eq!(found.as_deref().unwrap_or("refused"), expected, "{line}");
        }
    }

    #[test]
    fn nvml_lists_every_gpu_once_with_the_workloads_first() {
        let order = OwnFirst { own: [3, 1].into() };
        let shown = [0, 1, 2, 3, 4, u32::MAX];
        let real = shown.map(|index| order.real_index(index));
        assert_eq!(real, [3, 1, 0, 2, 4, u32::MAX]);
        assert_eq!(real.map(|index| order.shown_index(index)), shown);
    }
}
