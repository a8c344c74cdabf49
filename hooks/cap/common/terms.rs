//! What the budget file says. `src/workload/cap.rs` writes it.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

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
    /// Shows the lease's sizer that a request comes from one of the lease's own processes.
    pub key: String,
    /// The longest that the sizer may take to grow the share.
    pub patience: Duration,
    pub gpus: Vec<Share>,
    /// The share that all other GPUs have together. A job can reach them, and has been told a fraction
    /// that would be nearly all of one.
    pub elsewhere: Gpu,
}

#[derive(Debug, PartialEq)]
pub struct Share {
    /// As NVML spells it.
    pub uuid: String,
    /// What each CUDA context is charged.
    pub context_bytes: u64,
}

impl Share {
    fn parse(uuid: &str, context_bytes: &str) -> Option<Self> {
        Some(Self {
            uuid: uuid.into(),
            context_bytes: context_bytes.parse().ok()?,
        })
    }
}

/// How large a share is. The file starts with one line of this for each share, which is rewritten in place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub present: u64,
    /// How far the sizer may grow it. This is what a program is told is the GPU's size.
    pub ceiling: u64,
}

impl Size {
    pub const LINE_BYTES: usize = 68;

    /// The line ends with the sum of its figures, which shows whether it was read while being rewritten.
    pub fn parse(line: &str) -> Option<Self> {
        let figures = line.strip_prefix("size ")?.split_whitespace();
        let figures: Vec<u64> = figures
            .map(|figure| figure.parse().ok())
            .collect::<Option<_>>()?;
        match figures[..] {
            [present, ceiling, sum] if present.wrapping_add(ceiling) == sum => {
                Some(Self { present, ceiling })
            }
            _ => None,
        }
    }

    /// A whole GPU is only counted, so that it can be shrunk later.
    pub fn is_whole(self) -> bool {
        self.present == u64::MAX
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
                ["size", ..] => {}
                ["key", key] => terms.key = key.into(),
                ["patience", millis] => {
                    terms.patience = Duration::from_millis(millis.parse().ok()?)
                }
                ["gpu", uuid, context] => terms.gpus.push(Share::parse(uuid, context)?),
                ["elsewhere", context] => {
                    elsewhere = Share::parse("the GPUs outside the lease", context);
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
        "required true\nmeasurable false\nkey k\ngpu GPU-a 1\ngpu GPU-b 2\nelsewhere 2\nend\n";

    #[test]
    fn every_line_is_read() {
        let terms = Terms::parse(TEXT).unwrap();
        assert!(terms.required && !terms.measurable);
        assert_eq!(terms.find("GPU-b"), Some(1));
        assert_eq!(terms.find("GPU-c"), None);
        assert_eq!(terms.elsewhere, 2);
        assert_eq!(terms.gpus[1].context_bytes, 2);
    }

    #[test]
    fn a_size_that_is_half_rewritten_is_no_size() {
        assert_eq!(
            Size::parse("size 02 40 42\n"),
            Some(Size {
                present: 2,
                ceiling: 40
            })
        );
        assert_eq!(Size::parse("size 32 40 42\n"), None);
    }

    #[test]
    fn a_file_that_is_cut_short_or_lacks_a_part_is_damaged() {
        for length in 0..TEXT.len() {
            assert_eq!(Terms::parse(&TEXT[..length]), None, "{length}");
        }
        for text in [
            "gpu GPU-a 1\nend\n",
            "elsewhere -1\nend\n",
            "elsewhere\nend\n",
        ] {
            assert_eq!(Terms::parse(text), None, "{text}");
        }
    }
}
