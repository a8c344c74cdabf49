//! Every name that the released version offers is still there. Wherever the released program can
//! list its names, the tests take them from it.

mod command_lines;
mod environment;
mod output;
mod settings;

use crate::support::Version;
use std::collections::BTreeSet;

type Names = BTreeSet<String>;

/// Lists names with the released programs and then with the new ones, which must lack none.
/// The `examples` are released names, and prove that the listing finds what it should.
#[track_caller]
fn assert_none_is_lost(examples: &[&str], list: impl Fn() -> Names) {
    Version::Released.install();
    let released = list();
    Version::New.install();
    assert_all_kept(examples, &released, &list());
}

#[track_caller]
fn assert_all_kept(examples: &[&str], released: &Names, new: &Names) {
    for example in examples {
        assert!(
            released.contains(*example),
            "{example:?} is not among {released:#?}"
        );
    }
    let lost: Vec<_> = released.difference(new).collect();
    assert!(
        lost.is_empty(),
        "the new version lacks {lost:#?}, and has {new:#?}"
    );
}

/// The lines under a heading of a help text.
fn section<'a>(help: &'a str, heading: &str) -> impl Iterator<Item = &'a str> {
    help.lines()
        .skip_while(move |line| !line.starts_with(heading))
        .skip(1)
        .take_while(|line| !line.is_empty())
}

/// The flags that a line of a help text defines. One that takes a value ends in ` VALUE`.
fn flags_on(line: &str) -> Vec<String> {
    let usage = line.trim_start().split("  ").next().unwrap();
    if !usage.starts_with('-') {
        return Vec::new();
    }
    let value = if usage.contains('<') { " VALUE" } else { "" };
    let flags = usage.split([' ', ',']).filter(|word| word.starts_with('-'));
    flags.map(|flag| format!("{flag}{value}")).collect()
}
