//! What the wrapper knows about runc and crun.

pub mod args;
pub mod locate;

use crate::error::{Context, Result};
use crate::host::background;
use crate::host::logging;
use crate::host::programs;
use std::convert::Infallible;
use std::ffi::OsString;
use std::path::PathBuf;

/// The real runtime, with the flags that come before a command.
pub struct Runtime {
    program: PathBuf,
    globals: Vec<OsString>,
}

impl Runtime {
    pub fn new(program: PathBuf, globals: Vec<OsString>) -> Self {
        Self { program, globals }
    }

    pub fn exec(&self, words: &[OsString]) -> Result<Infallible> {
        let arguments = [&[self.program.clone().into()], &self.globals[..], words].concat();
        programs::exec(&arguments, None).context(format_args!("run {}", self.program.display()))
    }

    /// Returns the exit code. The runtime inherits all that it would by `exec`, and signals are passed on to it.
    pub fn run(&self, words: &[OsString]) -> Result<u8> {
        let code = background::run_child(|| {
            let Err(error) = self.exec(words);
            logging::stderr(error.for_user());
            error.kind.exit_code()
        });
        code.context(format_args!("run {}", self.program.display()))
    }
}
