//! The two versions of tfgpu that a test can install.

use super::engines::is_isolated;
use super::{RUNTIME, TFGPU, tool};
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug)]
pub enum Version {
    /// The last release, which `.ci/install` builds.
    Released,
    /// The working tree.
    New,
}

impl Version {
    fn programs(self) -> [PathBuf; 2] {
        match self {
            Self::Released => [tool("released/tfgpu"), tool("released/tfgpu-runtime")],
            Self::New => [TFGPU.into(), RUNTIME.into()],
        }
    }

    /// Puts the programs into `/usr/bin` by rename, as a package manager does. Processes of the
    /// other version keep running.
    pub fn install(self) {
        assert!(is_isolated(), "only an isolated test may write to /usr/bin");
        for program in self.programs() {
            let installed = Path::new("/usr/bin").join(program.file_name().unwrap());
            let unpacked = installed.with_extension("unpacked");
            fs::copy(&program, &unpacked).unwrap();
            fs::rename(unpacked, installed).unwrap();
        }
    }
}
