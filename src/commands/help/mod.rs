//! The layout of `tfgpu --help`, and the commands `tfgpu completions` and `tfgpu manual`.

pub mod texts;

use super::output::{self, Exit, paint};
use crate::error::{Context, Result};
use clap::Subcommand;
use clap::builder::Styles;
use clap_complete::Shell;
use std::fs;
use std::path::Path;

/// The columns that a command's name gets in `tfgpu --help`.
const NAME_WIDTH: usize = 11;

/// The template of `tfgpu --help`. clap itself can list commands under only one heading.
pub fn grouped<ForUsers: Subcommand, ForAdmins: Subcommand>() -> String {
    let users = list::<ForUsers>("Commands for users:");
    let admins = list::<ForAdmins>("Commands for admins:");
    let options = paint(*Styles::default().get_header(), "Options:");
    format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{users}\n{admins}\n{options}\n{{options}}{{after-help}}"
    )
}

fn list<Group: Subcommand>(heading: &str) -> String {
    let styles = Styles::default();
    let mut text = paint(*styles.get_header(), heading) + "\n";
    for command in Group::augment_subcommands(clap::Command::default()).get_subcommands() {
        let name = paint(
            *styles.get_literal(),
            &format!("{:NAME_WIDTH$}", command.get_name()),
        );
        let about = command.get_about().unwrap_or_default();
        text += &format!("  {name}  {about}\n");
    }
    text
}

pub fn completions<Hidden: Subcommand>(cli: clap::Command, shell: Shell) -> Result<Exit> {
    // The generator would panic if its output failed, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut without::<Hidden>(&cli), "tfgpu", &mut script);
    output::print(script)?;
    Ok(Exit::Success)
}

/// The generator offers every command that it is given, even a hidden one.
fn without<Hidden: Subcommand>(cli: &clap::Command) -> clap::Command {
    let shown = cli
        .get_subcommands()
        .filter(|command| !Hidden::has_subcommand(command.get_name()));
    clap::Command::new("tfgpu")
        .version(env!("TFGPU_VERSION"))
        .args(cli.get_arguments())
        .subcommands(shown)
}

pub fn manual(cli: clap::Command, folder: &Path) -> Result<Exit> {
    let doing = &format!("write the man pages into {}", folder.display());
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
