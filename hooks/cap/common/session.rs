//! How a login session's libraries ask tfgpu about their program. `src/nvidia/cap_library/session.rs` writes
//! the terms, and `src/commands/first_use.rs` answers.

use crate::child;
use crate::loader::LibraryPath;
use crate::system::{self, File, Result};
use alloc::ffi::CString;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

const FILE_NAME: &str = "terms";
const MAX_FILE_BYTES: usize = 16 << 10;

pub struct Session {
    /// The command line that a question is added to.
    command: Vec<CString>,
    patience: Duration,
}

impl Session {
    /// `None` wherever the program is to have NVIDIA's library as it is. `driver` is that library.
    pub fn beside(driver: &LibraryPath) -> Option<Self> {
        // The driver's own tools are about the whole host, and so is tfgpu.
        let program = system::program_name().to_bytes();
        if program.starts_with(b"nvidia-") || program.starts_with(b"tfgpu") {
            return None;
        }
        let (_, content) = File::open(&driver.sibling(FILE_NAME).ok()?, MAX_FILE_BYTES).ok()?;
        Self::parse(
            &String::from_utf8_lossy(&content),
            &system::real_path(driver.get()?)?,
        )
    }

    /// An upgrade of the driver changes the name of `loaded`, which then is none of those that were tested.
    fn parse(text: &str, loaded: &str) -> Option<Self> {
        let lines = text.strip_suffix("end\n")?;
        values(lines, "tested").find(|tested| *tested == loaded)?;
        let words = values(lines, "run").map(|word| CString::new(word).ok());
        Some(Self {
            command: words.collect::<Option<_>>()?,
            patience: Duration::from_millis(values(lines, "patience").next()?.parse().ok()?),
        })
    }

    pub fn ask(mut self, question: &core::ffi::CStr) -> Result<String> {
        self.command.push(question.into());
        child::answer_of(&self.command, self.patience)
            .map_err(|cause| format!("cannot ask {} ({cause})", self.command[0].to_string_lossy()))
    }
}

/// The rest of each line that starts with this word. Both the terms and the answers are such lines.
pub fn values<'a>(lines: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    lines
        .lines()
        .filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: &str =
        "tested /lib/cuda.1\ntested /lib/nvml.1\npatience 50\nrun /a b/tfgpu\nrun first-use\nend\n";

    #[test]
    fn the_terms_hold_only_for_a_library_that_was_tested() {
        let session = Session::parse(TERMS, "/lib/nvml.1").unwrap();
        assert_eq!(
            session.command,
            [c"/a b/tfgpu", c"first-use"].map(CString::from)
        );
        assert!(Session::parse(TERMS, "/lib/nvml.2").is_none());
    }

    #[test]
    fn terms_that_are_cut_short_are_none() {
        for length in 0..TERMS.len() {
            assert!(Session::parse(&TERMS[..length], "/lib/cuda.1").is_none());
        }
    }
}
