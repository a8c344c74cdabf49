//! `tfgpu completions` and `tfgpu manual`.

use super::output::{self, Exit};
use crate::error::{Context, Result};
use clap_complete::Shell;
use std::fs;
use std::path::Path;

pub fn completions(mut cli: clap::Command, shell: Shell) -> Result<Exit> {
    // The generator would panic if its output failed, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "tfgpu", &mut script);
    output::print(script)?;
    Ok(Exit::Success)
}

pub fn manual(cli: clap::Command, folder: &Path) -> Result<Exit> {
    let doing = format_args!("write the man pages into {}", folder.display());
    fs::create_dir_all(folder).context(doing)?;
    clap_mangen::generate_to(cli, folder).context(doing)?;
    Ok(Exit::Success)
}
