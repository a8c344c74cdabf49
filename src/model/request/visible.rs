//! `CUDA_VISIBLE_DEVICES`, as a scheduler such as Slurm or a person has set it for `tfgpu run`.

use super::Selector;
use super::key::unquote;
use crate::model::gpu::{Gpu, MAX_GPUS};
use crate::text::join;

pub const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

/// Whether `value` is what tfgpu gives a job or a container whose `TFGPU_GPUS` is `granted`.
pub fn is_tfgpus_own(value: &str, granted: &str) -> bool {
    value == granted || value == join(0..granted.split_terminator(',').count(), ",")
}

/// A choice among a workload's own GPUs, which have these `uuids`, in the `spellings` that tfgpu gave it
/// for them. `None` if it names any other.
pub fn narrowed(choice: &str, uuids: &str, spellings: &str) -> Option<String> {
    if ["", "-1"].contains(&unquote(choice)) {
        return Some(choice.to_owned());
    }
    let chosen = own_gpus(choice, uuids, spellings)?;
    Some(join(chosen.iter().map(|(_, spelling)| spelling), ","))
}

/// The UUID and the spelling of each GPU in such a choice.
pub fn own_gpus<'a>(
    choice: &str,
    uuids: &'a str,
    spellings: &'a str,
) -> Option<Vec<(&'a str, &'a str)>> {
    let own = Vec::from_iter(uuids.split_terminator(',').zip(spellings.split(',')));
    let mut chosen = Vec::new();
    for entry in choice.split(',').map(unquote) {
        let gpu = match entry.parse::<usize>() {
            Ok(ordinal) if ordinal < own.len() => own.get(ordinal),
            Ok(_) => own.iter().find(|(_, spelling)| *spelling == entry),
            Err(_) if entry.is_empty() => None,
            Err(_) => own.iter().find(|(uuid, _)| uuid.starts_with(entry)),
        };
        chosen.push(*gpu?);
    }
    Some(chosen)
}

/// The entries of a choice that could name a GPU. As in CUDA, the list ends before one such as `-1`.
pub fn entries(choice: &str) -> Vec<&str> {
    let names_gpu = |entry: &&str| {
        entry.starts_with(|c: char| c.is_ascii_digit())
            || entry.starts_with("GPU-")
            || entry.starts_with("MIG-")
    };
    choice
        .split(',')
        .map(unquote)
        .take_while(names_gpu)
        .collect()
}

/// The count that NVML must give PyTorch, for it to find `wanted` GPUs. PyTorch takes the entries of its
/// choice up to the first that is not below that count. `None` if no count would do.
pub fn count_for_pytorch(choice: Option<&str>, wanted: usize) -> Option<usize> {
    let Some(entries) = choice.map(entries) else {
        return Some(wanted);
    };
    if entries.len() <= wanted {
        return Some(MAX_GPUS);
    }
    let numbers: Vec<usize> = entries
        .iter()
        .map(|entry| entry.parse().ok())
        .collect::<Option<_>>()?;
    let first_unwanted = numbers[wanted];
    numbers[..wanted]
        .iter()
        .all(|number| *number < first_unwanted)
        .then_some(first_unwanted)
}

/// The GPUs that CUDA would show. As in CUDA, the list ends before its first invalid entry.
pub fn gpus<'a>(value: &str, host: &'a [Gpu]) -> Vec<&'a Gpu> {
    // CUDA numbers only the GPUs that it can open, which under Slurm may be only the job's own.
    let usable: Vec<&Gpu> = host
        .iter()
        .filter(|gpu| gpu.is_healthy() || gpu.has_known_capacity())
        .collect();
    if unquote(value).eq_ignore_ascii_case("all") {
        return usable;
    }
    let numbered: Vec<&[&Gpu]> = usable.chunk_by(|a, b| a.index == b.index).collect();
    let entries = value.split(',');
    let found = entries.map_while(|entry| find(unquote(entry), &numbered));
    found.flatten().collect()
}

/// Each of `numbered` is one GPU, or the MIG devices of one.
fn find<'a>(entry: &str, numbered: &[&[&'a Gpu]]) -> Option<Vec<&'a Gpu>> {
    if let Ok(ordinal) = entry.parse::<usize>() {
        return Some(numbered.get(ordinal)?.to_vec());
    }
    let Ok(uuid @ Selector::Uuid(_)) = Selector::parse(entry) else {
        return None;
    };
    for devices in numbered {
        let mut named = devices.to_vec();
        named.retain(|gpu| uuid.names(gpu));
        if !named.is_empty() {
            return Some(named);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fault::Fault;
    use crate::model::units::Bytes;
    use crate::testing::host;

    #[test]
    fn the_list_is_read_as_cuda_reads_it() {
        let mut host = host(&[8000; 4]).inventory.gpus;
        host[1].fault = Some(Fault::new("may not be opened", ""));
        host[1].capacity = Bytes::ZERO;
        for (value, expected) in [
            ("0,2", vec![0, 3]),
            (" 1, 2", vec![2, 3]),
            ("GPU-0002,0", vec![2, 0]),
            ("0,-1,1", vec![0]),
            ("all", vec![0, 2, 3]),
            ("3", vec![]),
            ("0-1", vec![]),
            ("NoDevFiles", vec![]),
            ("", vec![]),
        ] {
            let found: Vec<u32> = gpus(value, &host).iter().map(|gpu| gpu.index).collect();
            assert_eq!(found, expected, "{value}");
        }
    }

    #[test]
    fn a_choice_is_kept_only_if_it_is_among_the_workloads_own_gpus() {
        for (choice, spellings, expected) in [
            ("1", "0,1", Some("1")),
            ("1, 0", "GPU-aa,GPU-bb", Some("GPU-bb,GPU-aa")),
            ("GPU-b", "0,1", Some("1")),
            ("", "0,1", Some("")),
            ("-1", "0,1", Some("-1")),
            ("2", "0,1", None),
            ("0,GPU-c", "0,1", None),
            ("all", "0,1", None),
        ] {
            let found = narrowed(choice, "GPU-aa,GPU-bb", spellings);
            assert_eq!(found.as_deref(), expected, "{choice}");
        }
    }

    #[test]
    fn pytorch_is_given_the_count_that_cuts_its_choice_short() {
        for (choice, wanted, expected) in [
            (None, 2, Some(2)),
            (Some("3"), 1, Some(MAX_GPUS)),
            (Some("3,-1,2"), 1, Some(MAX_GPUS)),
            (Some("2,3"), 1, Some(3)),
            (Some("1,0,5,2"), 2, Some(5)),
            (Some("3,2"), 1, None),
            (Some("GPU-a,GPU-b"), 1, None),
        ] {
            assert_eq!(count_for_pytorch(choice, wanted), expected, "{choice:?}");
        }
    }

    #[test]
    fn a_value_that_someone_has_changed_is_no_longer_tfgpus() {
        for (value, granted, expected) in [
            ("GPU-a,GPU-b", "GPU-a,GPU-b", true),
            ("0,1", "GPU-a,GPU-b", true),
            ("", "", true),
            ("1", "GPU-a,GPU-b", false),
            ("0", "", false),
        ] {
            assert_eq!(is_tfgpus_own(value, granted), expected, "{value}");
        }
    }
}
