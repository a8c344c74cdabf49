//! The docs must list every annotation, config key, command and flag.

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
        assert_eq!(Config::load(Some(file.path())), Ok(Config::default()));
    }
}

#[test]
fn the_docs_list_every_command_with_its_flags() {
    let cli = Cli::command();
    let rows = rows("Commands");
    let commands: Vec<_> = cli
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .collect();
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
        let (request, own): (BTreeSet<&str>, BTreeSet<&str>) =
            flags.partition(|flag| Key::parse(flag).is_some_and(|key| key < Key::Containers));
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
