//! The GPUs that the cluster's scheduler chose for each container of a pod.

use crate::model::gpu::GpuUuid;
use crate::text::join;
use std::fmt;

/// The value of `tfgpu.assigned`, such as `main=GPU-a,GPU-b side=GPU-c`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment(Vec<(String, Vec<GpuUuid>)>);

impl Assignment {
    /// Skips any part that is not `NAME=LIST`.
    pub fn parse(text: &str) -> Self {
        let mut assignment = Self::default();
        for (container, list) in text
            .split_whitespace()
            .filter_map(|part| part.split_once('='))
        {
            let uuids = list.split_terminator(',').map(|uuid| GpuUuid(uuid.into()));
            assignment.add(container, uuids.collect());
        }
        assignment
    }

    pub fn add(&mut self, container: &str, gpus: Vec<GpuUuid>) {
        self.0.push((container.to_owned(), gpus));
    }

    /// An empty list means that the container was sent to the CPU.
    pub fn gpus_of(&self, container: &str) -> Option<&[GpuUuid]> {
        let (_, gpus) = self.0.iter().find(|(name, _)| name == container)?;
        Some(gpus)
    }
}

impl fmt::Display for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self
            .0
            .iter()
            .map(|(container, gpus)| format!("{container}={}", join(gpus, ",")));
        f.write_str(&join(parts, " "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back_and_other_words_are_skipped() {
        for (text, expected) in [
            ("a=GPU-1,GPU-2 b=", "a=GPU-1,GPU-2 b="),
            ("junk  a=GPU-1,", "a=GPU-1"),
        ] {
            assert_eq!(Assignment::parse(text).to_string(), expected);
        }
    }
}
