//! A module and its children may import each other, but siblings must form no circle.

use super::{Source, sources};
use crate::support::repo;
use std::collections::{BTreeMap, BTreeSet};

/// A path from the crate's root, such as `["host", "config", "Config"]`.
type Name = Vec<String>;

impl Source {
    fn module(&self) -> Name {
        let parts = self.path.iter().map(|part| part.to_str().unwrap());
        parts
            .filter(|part| *part != "mod")
            .map(String::from)
            .collect()
    }

    /// Every path that follows `start` in the code, with its braces multiplied out.
    fn paths_after(&self, start: &str) -> Vec<String> {
        let code = self.code.split_whitespace().collect::<Vec<_>>().join(" ");
        let places = code.match_indices(start);
        places
            .flat_map(|(at, _)| paths(&mut &code[at + start.len()..]))
            .collect()
    }

    fn imports(&self) -> Vec<Name> {
        let mut found = Vec::new();
        for path in self.paths_after("crate::") {
            found.push(resolved(&[], &path));
        }
        // The space keeps the second of two `super`s from being taken for a start.
        for path in self.paths_after(" super::") {
            found.push(resolved(&self.module(), &format!("super::{path}")));
        }
        found
    }
}

/// Takes one path, or one tree of them, off the front of `text`.
fn paths(text: &mut &str) -> Vec<String> {
    let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let rest = text.trim_start_matches(is_in_path);
    let prefix = &text[..text.len() - rest.len()];
    *text = rest;
    if !text.starts_with('{') {
        return vec![prefix.to_owned()];
    }
    let mut found = Vec::new();
    while !text.starts_with('}') {
        *text = text[1..].trim_start();
        found.extend(paths(text).iter().map(|path| format!("{prefix}{path}")));
        *text = text.trim_start_matches(|c| c != ',' && c != '}');
    }
    *text = &text[1..];
    found
}

fn resolved(module: &[String], path: &str) -> Name {
    let mut name = module.to_vec();
    for part in path.split("::") {
        match part {
            "super" => drop(name.pop()),
            "crate" => name.clear(),
            "self" | "" => {}
            part => name.push(part.into()),
        }
    }
    name
}

/// Where each name that a module passes on with `pub use` comes from.
fn reexports(sources: &[Source]) -> BTreeMap<Name, Name> {
    let mut origins = BTreeMap::new();
    for source in sources {
        for path in source.paths_after("pub use ") {
            let origin = resolved(&source.module(), &path);
            let name = [&source.module(), &origin[origin.len() - 1..]].concat();
            origins.insert(name, origin);
        }
    }
    origins.retain(|name, origin| name != origin);
    origins
}

/// Each pair of siblings of which the first, or anything inside it, imports from the second.
fn imports_among_siblings(sources: &[Source]) -> BTreeSet<(Name, Name)> {
    let modules: BTreeSet<Name> = sources.iter().map(Source::module).collect();
    let origins = reexports(sources);
    let mut pairs = BTreeSet::new();
    for source in sources {
        let from = source.module();
        for mut to in source.imports() {
            while let Some(origin) = origins.get(&to) {
                to = origin.clone();
            }
            if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b)
                && modules.contains(&to[..=fork])
            {
                pairs.insert((from[..=fork].to_vec(), to[..=fork].to_vec()));
            }
        }
    }
    pairs
}

/// The imports that are left once those that start or end a chain have been dropped, again and again.
fn circles(sources: &[Source]) -> Vec<String> {
    let mut pairs = imports_among_siblings(sources);
    loop {
        let (importers, imported): (BTreeSet<Name>, BTreeSet<Name>) = pairs.iter().cloned().unzip();
        let before = pairs.len();
        pairs.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if pairs.len() == before {
            let describe =
                |(from, to): &(Name, Name)| format!("{} > {}", from.join("/"), to.join("/"));
            return pairs.iter().map(describe).collect();
        }
    }
}

#[test]
fn no_siblings_in_the_source_import_each_other_in_a_circle() {
    assert_eq!(circles(&sources(&repo("src"))), [""; 0]);
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    for (import, is_circle) in [
        ("use super::a::A;", true),
        ("use super::{self, other, a::{A, B}};", true),
        ("let a = crate::top::a::make();", true),
        ("use super::PassedOn;", true),
        ("use super::OfTheParent;", false),
    ] {
        let sources = [
            Source::new("top/mod", "pub use a::PassedOn;"),
            Source::new("top/a/mod", ""),
            Source::new("top/a/inner", "use super::super::b;"),
            Source::new("top/b", import),
        ];
        assert_eq!(!circles(&sources).is_empty(), is_circle, "{import}");
    }
}
