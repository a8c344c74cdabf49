//! The help and the docs must list every annotation, config key, command and flag.

use super::*;
use crate::host::config::{self, Config};
use crate::model::request::Key;
use crate::text::join;
use clap::CommandFactory;
use std::collections::BTreeSet;
use strum::VariantArray;

const REFERENCE: &str = include_str!("../../docs/reference.md");

/// Each row of the first table under a heading, after the name that it starts with.
fn rows(heading: &str) -> Vec<(&'static str, &'static str)> {
    let (_, section) = REFERENCE.split_once(&format!("## {heading}\n")).unwrap();
    let table = section
        .lines()
        .skip_while(|line| !line.starts_with("|-"))
        .skip(1)
        .take_while(|line| line.starts_with('|'));
    table
        .map(|row| (row.split('`').nth(1).unwrap(), row))
        .collect()
}

fn names(heading: &str) -> Vec<&'static str> {
    rows(heading).into_iter().map(|(name, _)| name).collect()
}

#[test]
fn the_docs_list_every_annotation() {
    assert_eq!(
        names("Annotations"),
        Vec::from_iter(Key::VARIANTS.iter().map(Key::to_string))
    );
}

#[test]
fn the_docs_and_the_packaged_file_give_every_config_key_and_its_default() {
    assert_eq!(names("Configuration"), config::KEYS);
    let default = |(key, row): (&str, &str)| {
        Some(format!(
            "{key} = {}\n",
            row.strip_suffix("` |")?.rsplit('`').next()?
        ))
    };
    let documented: String = rows("Configuration")
        .into_iter()
        .filter_map(default)
        .collect();
    let packaged = include_str!("../../packaging/config.toml");
    assert!(
        documented
            .lines()
            .all(|line| packaged.contains(&format!("#{line}\n")))
    );
    assert_eq!(
        documented.lines().count(),
        config::KEYS.len() - 2,
        "only runtime and quota have no value"
    );
    for text in [&documented, packaged] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let loaded = Config::load(Some(file.path())).unwrap();
        assert_eq!(
            Config {
                file: None,
                ..loaded
            },
            Config::default()
        );
    }
}

#[test]
fn the_docs_list_every_command_with_its_flags() {
    let cli = Cli::command();
    let mut rows = rows("Commands");
    rows.sort();
    let mut commands: Vec<_> = cli
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .collect();
    commands.sort_by_key(|command| command.get_name());
    assert_eq!(commands.len(), rows.len());
    for (command, (usage, _)) in commands.into_iter().zip(rows) {
        assert_eq!(usage.split(' ').next(), Some(command.get_name()));
        let documented: BTreeSet<&str> = usage
            .split([' ', '[', ']'])
            .filter_map(|word| word.strip_prefix("--"))
            .filter(|flag| !flag.is_empty())
            .collect();
        let flags = command
            .get_arguments()
            .filter_map(|argument| argument.get_long());
        // `stop` and `change` have some such flags of their own.
        let takes_request = command
            .get_arguments()
            .any(|argument| argument.get_id() == "count");
        let (request, own): (BTreeSet<&str>, BTreeSet<&str>) = flags.partition(|flag| {
            takes_request && Key::parse(flag).is_some_and(|key| key < Key::Containers)
        });
        assert_eq!(
            (documented, usage.contains("REQUEST")),
            (own, !request.is_empty()),
            "{usage}"
        );
    }
}

#[test]
fn every_example_in_the_help_is_a_valid_command_line() {
    let cli = Cli::command();
    let texts = cli.get_subcommands().chain([&cli]);
    let help = join(texts.filter_map(clap::Command::get_after_help), "\n");
    let examples: Vec<&str> = help
        .lines()
        .filter_map(|line| line.strip_prefix("  "))
        .map(|line| line.trim_start_matches("sudo "))
        .filter(|line| line.starts_with("tfgpu "))
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        if let Err(error) = Cli::try_parse_from(shell_words(example)) {
            panic!("{example}: {error}");
        }
    }
}

/// The first word of each line under a heading of a command's help.
fn listed(command: &mut clap::Command, heading: &str) -> Vec<String> {
    let help = command.render_help().to_string();
    let (_, section) = help.split_once(&format!("\n{heading}:\n")).unwrap();
    let lines = section.lines().take_while(|line| !line.is_empty());
    lines
        .map(|line| line.split_whitespace().next().unwrap().into())
        .collect()
}

#[test]
fn the_help_lists_every_command_but_those_that_only_programs_call() {
    let users = listed(&mut Cli::command(), "Commands for users");
    let admins = listed(&mut Cli::command(), "Commands for admins");
    assert!(users.contains(&"run".into()) && admins.contains(&"install".into()));
    let cli = Cli::command();
    let mut unlisted: Vec<&str> = cli
        .get_subcommands()
        .map(|command| command.get_name())
        .collect();
    unlisted.retain(|name| !users.iter().chain(&admins).any(|listed| listed == name));
    assert_eq!(
        unlisted,
        [
            "manual",
            "hook",
            "runner",
            "revive",
            "first-use",
            "report-figures",
            "task-prolog",
            "selftest-probe"
        ]
    );
}

#[test]
fn rarely_needed_flags_have_their_own_heading() {
    let mut cli = Cli::command();
    let run = cli.find_subcommand_mut("run").unwrap();
    let usual = listed(run, "Request (one whole GPU by default)");
    let rare = listed(run, "Rarely needed request flags");
    assert!(usual.contains(&"--fraction".into()), "{usual:?}");
    assert!(rare.contains(&"--committable".into()), "{rare:?}");
}

/// Splits at the spaces that are not inside single quotes.
fn shell_words(line: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for (position, part) in line.split('\'').enumerate() {
        let is_quoted = position % 2 == 1;
        if is_quoted {
            words.push(part);
        } else {
            words.extend(part.split_whitespace());
        }
    }
    words
}
