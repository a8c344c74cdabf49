//! `tfgpu completions` and `tfgpu manual`.

pub mod texts;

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
    clap_mangen::generate_to(with_descriptions(cli), folder).context(doing)?;
    Ok(Exit::Success)
}

/// A man page would otherwise have the text that ends `--help` under the heading "EXTRA".
fn with_descriptions(command: clap::Command) -> clap::Command {
    let command = command.mut_subcommands(with_descriptions);
    let (Some(about), Some(details)) = (command.get_about(), command.get_after_help()) else {
        return command;
    };
    let description = format!("{about}.\n\n{details}");
    command.long_about(description).after_help(None)
}
