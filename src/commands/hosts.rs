//! The flag `--hosts`, and what the commands that have it say of each host.

use super::output::{Exit, RED, note};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::logging;
use crate::host::remote::{self, Answer, Host};
use serde::Serialize;
use std::env;

const VARIABLE: &str = "TFGPU_HOSTS";

#[derive(clap::Args)]
pub struct HostsFlag {
    /// Ask these servers through ssh, such as gpu1,gpu2 [default: $TFGPU_HOSTS, else the config key hosts]
    #[arg(long, value_name = "LIST", num_args = 0..=1, default_missing_value = "")]
    hosts: Option<String>,
}

impl HostsFlag {
    /// `None` without the flag, so that a list in the config changes nothing for a script.
    pub fn chosen(&self, config: &Config) -> Result<Option<Vec<Host>>> {
        let Some(typed) = &self.hosts else {
            return Ok(None);
        };
        let mut names =
            remote::parse_hosts(typed).map_err(|invalid| invalid.into_error("--hosts"))?;
        if names.is_empty() {
            let listed = env::var_os(VARIABLE).unwrap_or_default();
            names = remote::parse_hosts(&listed.to_string_lossy())
                .map_err(|invalid| invalid.into_error(VARIABLE))?;
        }
        if names.is_empty() {
            names.clone_from(&config.hosts);
        }
        if names.is_empty() {
            return Err(Error::request("--hosts names no host").with_remedy(format!(
                "write it like --hosts gpu1,gpu2, or set {VARIABLE} or the config key hosts"
            )));
        }
        Ok(Some(
            names
                .iter()
                .map(|name| Host::named(name, config.file.clone()))
                .collect(),
        ))
    }
}

/// One item of `hosts` in JSON.
#[derive(Serialize)]
pub struct Heard<'a, T> {
    host: &'a str,
    error: Option<&'a str>,
    #[serde(flatten)]
    answer: Option<T>,
}

/// `part` picks what the item has besides the host and the error.
pub fn for_json<'a, T, Part>(
    answers: &'a [Answer<T>],
    part: impl Fn(&'a T) -> Part,
) -> Vec<Heard<'a, Part>> {
    let heard = |answer: &'a Answer<T>| Heard {
        host: &answer.host,
        error: answer.outcome.as_ref().err().map(String::as_str),
        answer: answer.outcome.as_ref().ok().map(&part),
    };
    answers.iter().map(heard).collect()
}

/// Each host that has answered, with its answer.
pub fn answered<T>(answers: &[Answer<T>]) -> impl Iterator<Item = (&str, &T)> {
    answers
        .iter()
        .filter_map(|answer| Some((answer.host.as_str(), answer.outcome.as_ref().ok()?)))
}

/// A sentence for each host that has not.
pub fn missing<T>(answers: &[Answer<T>]) -> Vec<String> {
    let describe = |answer: &Answer<T>| {
        Some(format!(
            "{} is left out: {}",
            answer.host,
            answer.outcome.as_ref().err()?
        ))
    };
    answers.iter().filter_map(describe).collect()
}

/// The same as painted rows, to go below a table.
pub fn missing_rows<T>(answers: &[Answer<T>]) -> String {
    let rows = missing(answers)
        .into_iter()
        .flat_map(|text| note(RED, 0, &text));
    rows.map(|row| row + "\n").collect()
}

/// Passes on the hosts' own warnings. A command fails if any host is missing from its figures.
pub fn conclude<T>(answers: &[Answer<T>]) -> Exit {
    for answer in answers.iter().filter(|answer| answer.outcome.is_ok()) {
        for warning in answer
            .remarks
            .iter()
            .filter_map(|line| line.strip_prefix("tfgpu: "))
        {
            logging::notice(format_args!("{}: {warning}", answer.host));
        }
    }
    Exit::of_check(answers.iter().all(|answer| answer.outcome.is_ok()))
}

pub fn words(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}
