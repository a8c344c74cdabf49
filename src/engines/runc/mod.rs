//! What the wrapper knows about runc and crun.

pub mod args;
pub mod locate;

use crate::error::{Context, Result};
use crate::host::background;
use crate::host::logging::{self, OrLog};
use crate::host::programs;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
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

    /// Returns the exit code. The runtime inherits all that it would by `exec`, and is killed if this process is.
    pub fn run(&self, words: &[OsString]) -> Result<u8> {
        let code = background::run_child(|| {
            set_pdeathsig(Signal::SIGKILL).or_log("tie the runtime's life to the wrapper's");
            let Err(error) = self.exec(words);
            logging::stderr(error.for_user());
            error.kind.exit_code()
        });
        code.context(format_args!("run {}", self.program.display()))
    }
}
