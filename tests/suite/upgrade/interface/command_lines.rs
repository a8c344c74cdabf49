//! The commands and their flags.

use super::{Names, assert_all_kept, flags_on, section};
use crate::support::*;
use std::path::Path;

fn help_of(program: &Path, command: &str) -> String {
    let mut program = std::process::Command::new(program);
    program.words(command).arg("--help").ok()
}

/// A command of a released program, and all the commands below it.
fn commands_from(released: &Path, command: &str) -> Vec<String> {
    let mut commands = vec![command.to_owned()];
    for line in section(&help_of(released, command), "Commands:") {
        let name = line.split_whitespace().next().unwrap();
        if name != "help" {
            commands.extend(commands_from(released, format!("{command} {name}").trim()));
        }
    }
    commands
}

/// Each flag and choice of these commands, such as `usage --by VALUE` and `usage day`.
fn command_lines(program: &Path, commands: &[String]) -> Names {
    let mut lines = Names::new();
    for command in commands {
        let help = help_of(program, command);
        let mut words: Vec<String> = help.lines().flat_map(flags_on).collect();
        for rest in help.split("[possible values: ").skip(1) {
            let (choices, _) = rest.split_once(']').unwrap();
            words.extend(choices.split(',').map(|choice| choice.trim().to_owned()));
        }
        lines.extend(words.iter().map(|word| format!("{command} {word}")));
    }
    lines
}

/// The new program is asked for each command by name, because its own list may hide some.
#[track_caller]
fn assert_command_lines_are_kept(examples: &[&str], released: &Path, new: &Path) {
    let commands = commands_from(released, "");
    assert_all_kept(
        examples,
        &command_lines(released, &commands),
        &command_lines(new, &commands),
    );
}

#[test]
#[ignore = "needs the released programs"]
fn every_command_and_flag_is_kept() {
    assert_command_lines_are_kept(
        &["hook bind --state-dir VALUE", "logs -f", "usage day"],
        &tool("released/tfgpu"),
        TFGPU.as_ref(),
    );
}

#[cfg(feature = "cluster")]
#[test]
#[ignore = "needs the released programs"]
fn every_command_and_flag_for_clusters_is_kept() {
    assert_command_lines_are_kept(
        &["report --host-root VALUE"],
        &tool("released/tfgpu-cluster"),
        env!("CARGO_BIN_EXE_tfgpu-cluster").as_ref(),
    );
}
