//! `--each`: the values of a sweep, and the command that each combination of them makes.

use crate::error::{Error, Result};
use crate::model::lease::MOST_JOBS;
use crate::model::units::{Invalid, Parsed};
use crate::text::excerpt;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

const EXAMPLE: &str = "write it like lr=0.1,0.01 or seed=1..5";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub key: String,
    pub values: Vec<String>,
}

/// Each key with one job's value of it.
pub type Values<'a> = Vec<(&'a str, &'a str)>;

impl Axis {
    /// Reads `KEY=A,B,…`. An item such as `1..5` stands for those whole numbers, with both ends.
    pub fn parse(text: &str) -> Parsed<Self> {
        let Some((key, list)) = text.split_once('=') else {
            return Err(Invalid::new("it has no =", EXAMPLE));
        };
        let key = key.trim();
        let is_allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        if key.is_empty() || !key.chars().all(is_allowed) {
            let why = "its key must be made of letters, digits, _, - and .";
            return Err(Invalid::new(why, EXAMPLE));
        }
        let mut values = Vec::new();
        for item in list.split(',').map(str::trim) {
            values.extend(expand(item)?);
            if values.len() > MOST_JOBS {
                return Err(too_many());
            }
        }
        let mut seen = BTreeSet::new();
        if let Some(repeated) = values.iter().find(|value| !seen.insert(*value)) {
            let why = format!("it has {} twice", excerpt(repeated));
            return Err(Invalid::new(
                why,
                "to repeat jobs, add a key such as run=1..3",
            ));
        }
        Ok(Self {
            key: key.into(),
            values,
        })
    }

    /// Whether `{KEY}` is anywhere in the word.
    pub fn is_used_in(&self, word: &OsStr) -> bool {
        fill_in(word, &vec![(&self.key, "")]) != word
    }
}

fn expand(item: &str) -> Parsed<Vec<String>> {
    if item.is_empty() {
        return Err(Invalid::new("one of its values is empty", EXAMPLE));
    }
    let (from, to) = item.split_once("..").unwrap_or_default();
    if from.parse::<f64>().is_err() || to.parse::<f64>().is_err() {
        return Ok(vec![item.into()]);
    }
    let (Ok(first), Ok(last)) = (from.parse::<i64>(), to.parse::<i64>()) else {
        let why = "a range takes only whole numbers";
        return Err(Invalid::new(why, "list the values with commas"));
    };
    if first > last {
        return Err(Invalid::new("its range runs backwards", EXAMPLE));
    }
    if first.abs_diff(last) >= MOST_JOBS as u64 {
        return Err(too_many());
    }
    // As in a shell, `01..10` keeps its leading zeros.
    let width = if from.starts_with('0') { from.len() } else { 0 };
    let numbers = (first..=last).map(|number| format!("{number:0width$}"));
    Ok(numbers.collect())
}

fn too_many() -> Invalid {
    let why = format!("makes more than {MOST_JOBS} jobs");
    Invalid::new(why, "give fewer values")
}

/// How many jobs the axes make together.
pub fn size(axes: &[Axis]) -> Result<usize> {
    let mut keys = BTreeSet::new();
    let mut size: usize = 1;
    for axis in axes {
        if !keys.insert(&axis.key) {
            let summary = format!("--each {} is given twice", excerpt(&axis.key));
            return Err(Error::request(summary).with_remedy("put all its values in one list"));
        }
        size = size.saturating_mul(axis.values.len());
    }
    if size > MOST_JOBS {
        return Err(too_many().into_error("--each"));
    }
    Ok(size)
}

/// The combination with this number. As in nested loops, the last axis changes fastest.
pub fn values(axes: &[Axis], mut number: usize) -> Values<'_> {
    let mut values = Vec::new();
    for axis in axes.iter().rev().filter(|axis| !axis.values.is_empty()) {
        values.push((&*axis.key, &*axis.values[number % axis.values.len()]));
        number /= axis.values.len();
    }
    values.reverse();
    values
}

/// Replaces each `{KEY}`. Other braces stay, and so do those that come with a value.
pub fn fill_in(word: &OsStr, values: &Values) -> OsString {
    let mut filled = Vec::new();
    let mut rest = word.as_bytes();
    while let Some((first, after_first)) = rest.split_first() {
        let replaced = values.iter().find_map(|(key, value)| {
            let after_key = rest.strip_prefix(b"{")?.strip_prefix(key.as_bytes())?;
            Some((value.as_bytes(), after_key.strip_prefix(b"}")?))
        });
        match replaced {
            Some((value, after)) => {
                filled.extend(value);
                rest = after;
            }
            None => {
                filled.push(*first);
                rest = after_first;
            }
        }
    }
    OsString::from_vec(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_is_a_list_of_values_and_ranges() {
        for (text, values) in [
            ("lr=0.1, 0.01", "0.1|0.01"),
            ("seed=1..3,7", "1|2|3|7"),
            ("fold=08..10", "08|09|10"),
            ("shift=-1..1", "-1|0|1"),
            ("data=../a,x=y,a b", "../a|x=y|a b"),
        ] {
            assert_eq!(Axis::parse(text).unwrap().values.join("|"), values);
        }
    }

    #[test]
    fn a_mistaken_axis_is_refused() {
        for (text, why) in [
            ("lr", "no ="),
            ("=1", "its key"),
            ("{lr}=1", "its key"),
            ("lr=", "empty"),
            ("lr=1,,2", "empty"),
            ("lr=0.1..0.5", "whole numbers"),
            ("n=5..1", "backwards"),
            ("n=1..3,2", "2 twice"),
            ("n=-9223372036854775808..9223372036854775807", "more than"),
        ] {
            let invalid = Axis::parse(text).unwrap_err();
            assert!(invalid.why.contains(why), "{text}: {invalid}");
        }
    }

    #[test]
    fn the_last_axis_changes_fastest() {
        let axes = ["a=1,2", "b=x,y,z"].map(|text| Axis::parse(text).unwrap());
        assert_eq!(size(&axes).unwrap(), 6);
        assert_eq!(values(&axes, 1), [("a", "1"), ("b", "y")]);
        assert_eq!(values(&axes, 3), [("a", "2"), ("b", "x")]);
    }

    #[test]
    fn only_the_keys_braces_are_replaced_and_only_once() {
        let values = vec![("a", "{b}"), ("b", "$(x)")];
        for (before, after) in [
            ("--lr={a}", "--lr={b}"),
            ("{a}{b}{a}", "{b}$(x){b}"),
            (r#"{"k": {b}}"#, r#"{"k": $(x)}"#),
            ("{} {c} { a} {a", "{} {c} { a} {a"),
        ] {
            assert_eq!(fill_in(before.as_ref(), &values), after);
        }
    }
}
