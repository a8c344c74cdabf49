//! A request in one variable, for clients that can set a container's variables but not its annotations.

use super::key::{Key, unquote};
use super::settings::{self, Settings};
use super::{own_key, suggestions};
use crate::error::{Error, Result};
use crate::text::excerpt;

pub const NAME: &str = settings::VARIABLE;
/// People part the settings with any of these, and lists within a value too.
const SEPARATORS: [char; 6] = [' ', '\t', '\r', '\n', ',', ';'];

/// Reads a text such as `memory=8GiB user=alice`. A value runs up to the next key, so it may have spaces.
pub fn parse(text: &str) -> Result<Settings> {
    let mut settings = Settings::default();
    let mut rest = unquote(text);
    while !rest.is_empty() {
        let Some((name, after)) = rest.split_once('=') else {
            return Err(
                Error::request(format!("{NAME}={} names no key", excerpt(text)))
                    .with_remedy("write it like memory=8GiB or 'fraction=0.25 user=alice'"),
            );
        };
        let value;
        (value, rest) = after.split_at(end_of_value(after));
        settings.add(key_named(name.trim())?, value.trim_matches(SEPARATORS))?;
    }
    Ok(settings)
}

/// A value ends where the word before the next `=` starts.
fn end_of_value(text: &str) -> usize {
    let Some((before, _)) = text.split_once('=') else {
        return text.len();
    };
    let separator = before.trim_end().rfind(SEPARATORS);
    separator.map_or(text.len(), |at| at + 1)
}

fn key_named(typed: &str) -> Result<Key> {
    let name = own_key(typed).unwrap_or(typed).trim_start_matches('-');
    // tfgpu and its scheduler write the others, or they are for pods, which ignore the variable.
    let is_for_people = |key: &Key| !matches!(key, Key::Lease | Key::Assigned | Key::Containers);
    if let Some(key) = Key::parse(name).filter(is_for_people) {
        return Ok(key);
    }
    let remedy = match suggestions::key_meant(name).filter(is_for_people) {
        Some(meant) => format!("did you mean {}?", meant.name()),
        None => "remove it. tfgpu run --help lists the keys under Request".into(),
    };
    Err(
        Error::request(format!("{NAME} has the unknown key {}", excerpt(typed)))
            .with_remedy(remedy),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::join;
    use proptest::prelude::*;

    fn read(text: &str) -> String {
        match parse(text) {
            Ok(settings) => join(
                settings
                    .iter()
                    .map(|(key, value)| format!("{}:{value}", key.name())),
                "|",
            ),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn it_is_read_as_people_type_it() {
        for text in [
            "memory=8GiB user=alice",
            "'memory=8GiB user=alice'",
            "user=alice,memory=8GiB",
            " Memory = 8GiB; USER = \"alice\" \r\n",
            "tfgpu.memory=8GiB --user=alice",
        ] {
            assert_eq!(read(text), "memory:8GiB|user:alice", "{text}");
        }
        assert_eq!(
            read("memory=8 GiB devices=2,3 model='RTX 4090' min_free=1G"),
            "memory:8 GiB|min-free:1G|devices:2,3|model:RTX 4090"
        );
        assert_eq!(read(" "), "");
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, expected) in [
            ("8GiB", "names no key: write it like memory=8GiB"),
            ("memroy=8GiB", "unknown key memroy: did you mean memory?"),
            (
                "count=1 lease=0123456789abcdef",
                "unknown key lease: remove it",
            ),
            ("=1", "unknown key"),
            ("count=1 count=2", "is given twice"),
        ] {
            assert!(read(text).contains(expected), "{}", read(text));
        }
    }

    proptest! {
        #[test]
        fn no_text_makes_it_panic(text in "(count|[= ,é\u{a0}1])*") {
            read(&text);
        }
    }
}
