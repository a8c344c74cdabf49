//! The import rules of `CONTRIBUTING.md`, checked on the source's text.

mod circles;

use crate::support::{read, repo};
use std::fs;
use std::path::{Path, PathBuf};

/// From the top. A part of `src/` imports only from the rows below its own.
const ROWS: [&[&str]; 10] = [
    &["commands"],
    &["cluster", "jobs", "monitor", "selftest"],
    &["allocate"],
    &["state"],
    &["ledger"],
    &["engines", "nvidia", "workload"],
    &["host", "placement"],
    &["model"],
    &["error"],
    &["text"],
];
/// These import only each other.
const PURE: [&str; 5] = ["workload", "placement", "model", "error", "text"];
/// These are not layers: the entry points, and what the unit tests and the fuzzer share.
const OUTSIDE_THE_LAYERS: [&str; 4] = ["bin", "lib", "testing", "fuzzing"];

/// `std::{…}` is among them, because it could hide any of the others.
const IO_AND_CLOCKS: [&str; 12] = [
    "std::fs",
    "std::io",
    "std::env",
    "std::process",
    "std::thread",
    "std::{",
    "Instant",
    "SystemTime",
    ".exists()",
    "nix::",
    "procfs",
    "log::",
];
const ONLY_IN_COMMANDS: [&str; 3] = ["clap", "anstream", "stdout()"];

struct Source {
    /// From `src/`, without the extension, such as `host/config/mod`.
    path: PathBuf,
    /// Without its comments and its unit tests.
    code: String,
}

impl Source {
    fn new(path: &str, text: &str) -> Self {
        let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = before_tests
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        Self {
            path: path.into(),
            code: lines.collect::<Vec<_>>().join("\n"),
        }
    }

    fn layer(&self) -> &str {
        self.path.iter().next().unwrap().to_str().unwrap()
    }

    fn faults(&self) -> Vec<String> {
        let mut faults = self.forbidden_imports();
        if PURE.contains(&self.layer()) {
            faults.extend(self.mentions(&IO_AND_CLOCKS));
        }
        if self.layer() != "commands" {
            faults.extend(self.mentions(&ONLY_IN_COMMANDS));
        }
        faults
    }

    fn forbidden_imports(&self) -> Vec<String> {
        // Enough `super`s reach the crate's root too.
        let depth = self.path.iter().filter(|part| *part != "mod").count();
        let code = self.code.replace(&"super::".repeat(depth), "crate::");
        let mut faults = Vec::new();
        for rest in code.split("crate::").skip(1) {
            let imported = rest
                .split(|c: char| !c.is_ascii_lowercase())
                .next()
                .unwrap();
            if !may_import(self.layer(), imported) {
                faults.push(format!("{} imports crate::{imported}", self.path.display()));
            }
        }
        faults
    }

    fn mentions(&self, words: &[&str]) -> Vec<String> {
        // That module is not the crate nix.
        let code = self.code.replace("std::os::unix::", "");
        let found = words.iter().filter(|word| code.contains(**word));
        found
            .map(|word| format!("{} uses {word}", self.path.display()))
            .collect()
    }
}

fn row(layer: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&layer))
}

/// `crate::{…}` has no layer here and is refused, so that each `use` line names its layer.
fn may_import(layer: &str, imported: &str) -> bool {
    let stays_pure = !PURE.contains(&layer) || PURE.contains(&imported);
    layer == imported || (row(imported) > row(layer) && stays_pure)
}

fn sources(folder: &Path) -> Vec<Source> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() && !path.ends_with("tests") {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs")
            && !path.ends_with("tests.rs")
        {
            let name = path.strip_prefix(repo("src")).unwrap().with_extension("");
            found.push(Source::new(name.to_str().unwrap(), &read(&path)));
        }
    }
    found
}

#[test]
fn the_source_keeps_to_its_layers() {
    let mut sources = sources(&repo("src"));
    sources.retain(|source| !OUTSIDE_THE_LAYERS.contains(&source.layer()));
    let mut layers: Vec<&str> = sources.iter().map(Source::layer).collect();
    layers.sort_by_key(|layer| (row(layer), *layer));
    layers.dedup();
    assert_eq!(layers, ROWS.concat());
    let faults: Vec<String> = sources.iter().flat_map(Source::faults).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_kind_of_breach_is_found() {
    for (path, code, is_allowed) in [
        ("ledger/scan", "use crate::host::files;", true),
        ("ledger/scan", "use super::Ledger;", true),
        ("host/files", "use crate::ledger::Ledger;", false),
        ("cluster/bind", "crate::monitor::start();", false),
        ("workload/env", "use crate::host::clock;", false),
        ("model/mod", "use super::host;", false),
        ("model/gpu", "use super::super::host;", false),
        ("model/gpu", "use crate::{host, text};", false),
        ("placement/card", "let now = Instant::now();", false),
        ("engines/mod", "#[derive(clap::ValueEnum)]", false),
    ] {
        assert_eq!(
            Source::new(path, code).faults().is_empty(),
            is_allowed,
            "{path}: {code}"
        );
    }
}
