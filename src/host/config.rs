//! The host's settings.

use super::notes::Notes;
use crate::error::{Error, Result};
use crate::model::request::Policy;
use crate::model::units;
use crate::model::units::{Bytes, Parsed, Ratio};
use crate::text;
use crate::text::excerpt;
use crate::workload::limits::ContextReserve;
use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, io, time::Duration};
use toml::de::{DeTable, DeValue};

pub const DEFAULT_PATH: &str = "/etc/tfgpu/config.toml";
pub const DEFAULT_DATA_DIR: &str = "/var/lib/tfgpu";
pub const PATH_VARIABLE: &str = "TFGPU_CONFIG";
const MAX_BYTES: u64 = 1 << 20;

pub const KEYS: [&str; 15] = [
    "state_dir",
    "data_dir",
    "driver_root",
    "cgroup_root",
    "runtime",
    "policy",
    "min_free",
    "idle_below",
    "context_reserve",
    "enforce",
    "nvml_timeout",
    "pending_timeout",
    "lock_timeout",
    "syslog",
    "quota",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforce {
    Auto,
    Require,
    Off,
}

/// GPUs' worth that a user may hold at once. `None` is no limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas {
    pub default: Option<f64>,
    /// By name or numeric ID.
    pub users: BTreeMap<String, Option<f64>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub state_dir: PathBuf,
    pub data_dir: PathBuf,
    pub driver_root: PathBuf,
    pub cgroup_root: PathBuf,
    pub runtime: Option<PathBuf>,
    pub policy: Policy,
    pub min_free: Bytes,
    pub idle_below: Bytes,
    pub context_reserve: ContextReserve,
    pub enforce: Enforce,
    pub nvml_timeout: Duration,
    pub pending_timeout: Duration,
    pub lock_timeout: Duration,
    pub syslog: Option<PathBuf>,
    pub quota: Quotas,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            state_dir: "/run/tfgpu".into(),
            data_dir: DEFAULT_DATA_DIR.into(),
            driver_root: "/".into(),
            cgroup_root: crate::host::cgroups::DEFAULT_ROOT.into(),
            runtime: None,
            policy: Policy::Spread,
            min_free: Bytes::mib(1024),
            idle_below: Bytes::mib(256),
            context_reserve: ContextReserve::Auto,
            enforce: Enforce::Auto,
            nvml_timeout: Duration::from_secs(30),
            pending_timeout: Duration::from_secs(120),
            lock_timeout: Duration::from_secs(20),
            syslog: Some("/dev/log".into()),
            quota: Quotas::default(),
        }
    }
}

/// What is wrong, and at which byte of the file.
type Flaw = (usize, String);

impl Config {
    /// Reads the named file, else the default one, which alone may be missing.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        let (path, text) = read(named)?;
        Self::parse(&text).map_err(|(at, flaw)| {
            Error::host(format!(
                "{} line {}: {flaw}",
                path.display(),
                text::line_at(&text, at)
            ))
        })
    }

    pub fn notes(&self) -> Notes {
        Notes::at(&self.data_dir, &self.state_dir)
    }

    /// Whatever still reads from a broken file, so that running containers can be found and stopped.
    pub fn salvage(named: Option<&Path>) -> Self {
        let text = read(named).map(|(_, text)| text).unwrap_or_default();
        Self::parse(&text).unwrap_or_else(|_| {
            let mut config = Self::default();
            for line in text.lines() {
                let _ = config.merge(line);
            }
            config
        })
    }

    fn parse(text: &str) -> std::result::Result<Self, Flaw> {
        let mut config = Self::default();
        config.merge(text).map(|()| config)
    }

    fn merge(&mut self, text: &str) -> std::result::Result<(), Flaw> {
        let table = DeTable::parse(text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            (
                at,
                format!("{}: each line is key = \"value\"", error.message().trim()),
            )
        })?;
        let mut seen = Vec::new();
        visit(table.get_ref(), &mut Vec::new(), &mut |path, value| {
            let name = path[0].to_ascii_lowercase().replace('-', "_");
            if path.len() == 1 && seen.contains(&name) {
                return Err(format!("{name} is set twice: keep one"));
            }
            seen.push(name.clone());
            let full = excerpt(&path.join("."));
            match self.set(&name, &path[1..], value) {
                Ok(true) => Ok(()),
                Ok(false) if name == "quota" => Err(format!(
                    "unknown key {full}: [quota] takes default, [quota.users] takes names, and other keys go above both"
                )),
                Ok(false) => Err(format!(
                    "unknown key {full}: did you mean {}?",
                    text::nearest(&name, KEYS)
                )),
                Err(why) => Err(format!("{full} = \"{}\" {why}", excerpt(value))),
            }
        })
    }

    /// `false` if there is no such key.
    fn set(&mut self, key: &str, below: &[&str], value: &str) -> Parsed<bool> {
        let is = |typed: &str, name: &str| typed.eq_ignore_ascii_case(name);
        match (key, below) {
            ("state_dir", []) => self.state_dir = absolute(value)?,
            ("data_dir", []) => self.data_dir = absolute(value)?,
            ("driver_root", []) => self.driver_root = absolute(value)?,
            ("cgroup_root", []) => self.cgroup_root = absolute(value)?,
            ("runtime", []) if value.is_empty() || value.contains('/') => {
                self.runtime = Some(absolute(value)?)
            }
            ("runtime", []) if is(value, "runc") || is(value, "crun") => {
                self.runtime = Some(value.to_ascii_lowercase().into());
            }
            ("runtime", []) => self.runtime = Some(value.into()),
            ("policy", []) => self.policy = Policy::parse(value)?,
            ("min_free", []) => self.min_free = Bytes::parse(value)?,
            ("idle_below", []) => self.idle_below = Bytes::parse(value)?,
            ("context_reserve", []) => self.context_reserve = ContextReserve::parse(value)?,
            ("enforce", []) => {
                let options = [
                    ("auto", Enforce::Auto),
                    ("require", Enforce::Require),
                    ("off", Enforce::Off),
                ];
                self.enforce = units::choice(value, &options)?;
            }
            ("nvml_timeout", []) => self.nvml_timeout = units::duration(value)?,
            ("pending_timeout", []) => self.pending_timeout = units::duration(value)?,
            ("lock_timeout", []) => self.lock_timeout = units::duration(value)?,
            ("syslog", []) if units::boolean(value) == Ok(false) => self.syslog = None,
            ("syslog", []) => self.syslog = Some(absolute(value)?),
            ("quota", [key]) if is(key, "default") => self.quota.default = quota(value)?,
            ("quota", [table, user]) if is(table, "users") => {
                self.quota.users.insert((*user).to_owned(), quota(value)?);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

pub fn path_from_env() -> Option<PathBuf> {
    std::env::var_os(PATH_VARIABLE)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

fn read(named: Option<&Path>) -> Result<(&Path, String)> {
    let path = named.unwrap_or(Path::new(DEFAULT_PATH));
    match crate::host::files::read_at_most(path, MAX_BYTES) {
        Ok(bytes) => Ok((path, String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if named.is_none() && error.kind() == io::ErrorKind::NotFound => {
            Ok((path, String::new()))
        }
        Err(error) => Err(Error::host(format!(
            "cannot read the config file {}: {error}; every user of tfgpu must be able to read it",
            path.display()
        ))),
    }
}

/// Calls `each` with the path and text of every value.
fn visit<'a>(
    table: &'a DeTable<'a>,
    path: &mut Vec<&'a str>,
    each: &mut dyn FnMut(&[&str], &str) -> Parsed<()>,
) -> std::result::Result<(), Flaw> {
    for (key, value) in table {
        path.push(key.get_ref());
        let flaw = |why| (key.span().start, why);
        match value.get_ref() {
            DeValue::Table(inner) => visit(inner, path, each)?,
            DeValue::String(text) => each(path, text.trim()).map_err(flaw)?,
            DeValue::Integer(number) => each(path, &number.to_string()).map_err(flaw)?,
            DeValue::Float(number) => each(path, number.as_str()).map_err(flaw)?,
            DeValue::Boolean(yes) => each(path, &yes.to_string()).map_err(flaw)?,
            other => {
                let name = excerpt(&path.join("."));
                return Err(flaw(format!(
                    "{name} is of type {}: give one value, in quotes",
                    other.type_str()
                )));
            }
        }
        path.pop();
    }
    Ok(())
}

fn absolute(text: &str) -> Parsed<PathBuf> {
    if text.starts_with('/') && !text.contains(char::is_control) {
        Ok(text.into())
    } else {
        Err("is not an absolute path: start it with /".into())
    }
}

fn quota(text: &str) -> Parsed<Option<f64>> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(None);
    }
    let worth = Ratio::parse(text)
        .ok_or("is not a number of GPUs: write it like 2, 0.5 or \"unlimited\"")?;
    Ok(Some(worth.to_f64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_file<T>(text: &str, read: fn(Option<&Path>) -> T) -> T {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(Some(file.path()))
    }

    #[test]
    fn a_file_reads_as_people_save_it() {
        let text = "\u{feff}Policy = \"PACK\"\r\n# é\r\nmin-free = ' 2 gb '\r\nnvml_timeout = \"5 S\"\r\n\
                    runtime = \"CRUN\"\r\n[quota]\r\ndefault = 1.5\r\n[quota.users]\r\nAnn = \"Unlimited\"\r\n1001 = 4";
        let expected = Config {
            policy: Policy::Pack,
            min_free: Bytes::mib(2048),
            nvml_timeout: Duration::from_secs(5),
            runtime: Some("crun".into()),
            quota: Quotas {
                default: Some(1.5),
                users: [("Ann".into(), None), ("1001".into(), Some(4.0))].into(),
            },
            ..Config::default()
        };
        assert_eq!(with_file(text, Config::load), Ok(expected));
    }

    #[test]
    fn a_flaw_is_named_with_its_line() {
        for (text, expected) in [
            (
                "\u{feff}\r\n\r\npolcy = 'pack'",
                "line 3: unknown key polcy: did you mean policy?",
            ),
            ("\nmin_free = 2", "line 2: min_free = \"2\" has no unit"),
            ("\npolicy = pack", "line 2: string values must be quoted"),
            (
                "state_dir = 'run'",
                "line 1: state_dir = \"run\" is not an absolute path",
            ),
            ("policy = ['pack']", "line 1: policy is of type array"),
            ("min_free = '1G'\nmin-free = '2G'", "min_free is set twice"),
            (
                "[quota]\npolicy = 'pack'",
                "line 2: unknown key quota.policy: [quota] takes default",
            ),
            (
                "[quota]\ndefault = -1",
                "line 2: quota.default = \"-1\" is not a number of GPUs",
            ),
        ] {
            let message = with_file(text, Config::load).unwrap_err().message();
            assert!(message.contains(expected), "{message} lacks {expected}");
        }
    }

    #[test]
    fn a_named_file_must_exist() {
        assert!(Config::load(Some(Path::new("/nonexistent/tfgpu.toml"))).is_err());
    }

    #[test]
    fn sound_lines_survive_broken_ones() {
        let config = with_file(
            "policy = \"\"\"\n[[[\nruntime = 'crun'\nstate_dir = '/s'",
            Config::salvage,
        );
        assert_eq!(
            (config.runtime, config.state_dir),
            (Some("crun".into()), "/s".into())
        );
    }
}
