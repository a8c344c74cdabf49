//! What the budget file says. `src/workload/cap.rs` writes it.

use alloc::string::String;
use alloc::vec::Vec;

/// A GPU's position in `Terms::gpus`.
pub type Gpu = usize;

/// The offsets of the budget file have room for this many.
pub const MAX_GPUS: usize = 256;

#[derive(Debug, Default, PartialEq)]
pub struct Terms {
    /// Whether a program that gets past the library must be stopped.
    pub required: bool,
    /// Whether NVML lists a process by an ID that the process itself knows.
    pub measurable: bool,
    pub gpus: Vec<Share>,
    /// The share that all other GPUs have together. A job can reach them, and has been told a fraction
    /// that would be nearly all of one.
    pub elsewhere: Gpu,
}

#[derive(Debug, PartialEq)]
pub struct Share {
    /// As NVML spells it.
    pub uuid: String,
    pub bytes: u64,
    /// What each CUDA context is charged.
    pub context_bytes: u64,
}

impl Share {
    fn parse(uuid: &str, bytes: &str, context_bytes: &str) -> Option<Self> {
        Some(Self {
            uuid: uuid.into(),
            bytes: bytes.parse().ok()?,
            context_bytes: context_bytes.parse().ok()?,
        })
    }
}

impl Terms {
    /// `None` for a file that is damaged. Such a file must never read as one that caps nothing.
    pub fn parse(text: &str) -> Option<Self> {
        let mut terms = Self::default();
        let mut elsewhere = None;
        for line in text.strip_suffix("end\n")?.lines() {
            let words: Vec<&str> = line.split(' ').collect();
            match words[..] {
                ["required", value] => terms.required = value.parse().ok()?,
                ["measurable", value] => terms.measurable = value.parse().ok()?,
                ["gpu", uuid, bytes, context] => {
                    terms.gpus.push(Share::parse(uuid, bytes, context)?)
                }
                ["elsewhere", bytes, context] => {
                    elsewhere = Share::parse("the GPUs outside the lease", bytes, context);
                }
                _ => return None,
            }
        }
        terms.elsewhere = terms.gpus.len();
        terms.gpus.push(elsewhere?);
        if terms.gpus.len() > MAX_GPUS {
            return None;
        }
        Some(terms)
    }

    /// `None` for a GPU that is not the lease's.
    pub fn find(&self, uuid: &str) -> Option<Gpu> {
        self.gpus.iter().position(|share| share.uuid == uuid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str =
        "required true\nmeasurable false\ngpu GPU-a 8 1\ngpu GPU-b 6 2\nelsewhere 6 2\nend\n";

    #[test]
    fn every_line_is_read() {
        let terms = Terms::parse(TEXT).unwrap();
        assert!(terms.required && !terms.measurable);
        assert_eq!(terms.find("GPU-b"), Some(1));
        assert_eq!(terms.find("GPU-c"), None);
        assert_eq!(terms.elsewhere, 2);
        assert_eq!([terms.gpus[1].bytes, terms.gpus[1].context_bytes], [6, 2]);
    }

    #[test]
    fn a_file_that_is_cut_short_or_lacks_a_part_is_damaged() {
        for length in 0..TEXT.len() {
            assert_eq!(Terms::parse(&TEXT[..length]), None, "{length}");
        }
        for text in [
            "gpu GPU-a 8 1\nend\n",
            "elsewhere -8 1\nend\n",
            "elsewhere 8\nend\n",
        ] {
            assert_eq!(Terms::parse(text), None, "{text}");
        }
    }
}
