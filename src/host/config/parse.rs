//! Reads the config file's TOML as people write it: in any letter case, with `-` or `_` in keys.

use super::{Config, KEYS};
use crate::error::Error;
use crate::host::remote;
use crate::model::request::{Request, Settings, Spelling, variable};
use crate::model::rules::ContextReserve;
use crate::model::units::{self, Bytes, Invalid, Parsed, Ratio};
use crate::model::who::Who;
use crate::text::{self, excerpt};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;
use toml_edit::{Array, Document, Item, TableLike, Value};

pub struct Mistake {
    /// Where in the file it is, in bytes.
    pub offset: usize,
    pub error: Error,
}

/// One value in the file, with the keys that lead to it.
struct Setting<'a> {
    path: Vec<&'a str>,
    offset: usize,
    item: &'a Item,
}

enum Rejection {
    UnknownKey,
    BadValue(Invalid),
}

impl From<Invalid> for Rejection {
    fn from(invalid: Invalid) -> Self {
        Self::BadValue(invalid)
    }
}

/// Changes `config` as the TOML in `content` says, up to the first mistake.
pub fn apply(config: &mut Config, content: &str) -> Result<(), Mistake> {
    let document = Document::parse(content).map_err(|error| Mistake {
        offset: error.span().map_or(0, |span| span.start),
        error: Error::host(error.message().trim()).with_remedy(
            "each line is key = \"value\", and a name with a dot, an @ or a space goes in quotes too",
        ),
    })?;
    let mut seen = BTreeSet::new();
    for setting in settings(document.as_table(), &[]) {
        apply_setting(config, &setting, &mut seen).map_err(|error| Mistake {
            offset: setting.offset,
            error,
        })?;
    }
    Ok(())
}

/// Every value in `table` and in the tables below it.
fn settings<'a>(table: &'a dyn TableLike, above: &[&'a str]) -> Vec<Setting<'a>> {
    let mut found = Vec::new();
    for (key, item) in table.iter() {
        let path = [above, &[key]].concat();
        if let Some(inner) = item.as_table_like() {
            found.extend(settings(inner, &path));
            continue;
        }
        let span = table.key(key).and_then(|key| key.span());
        let offset = span.map_or(0, |span| span.start);
        found.push(Setting { path, offset, item });
    }
    found
}

/// The keys whose value may be an array.
const LISTS: [&str; 2] = ["hosts", "reclaim.exempt"];

/// `seen` collects the keys so far, because two spellings of one key are different keys to TOML.
fn apply_setting(
    config: &mut Config,
    setting: &Setting,
    seen: &mut BTreeSet<String>,
) -> Result<(), Error> {
    let typed = excerpt(&setting.path.join("."));
    let key = setting
        .path
        .join(".")
        .to_ascii_lowercase()
        .replace('-', "_");
    let value = match setting.item.as_value() {
        Some(Value::Array(items)) if LISTS.contains(&key.as_str()) => list_as_text(items),
        value => value.and_then(as_text),
    };
    let Some(value) = value else {
        let summary = format!("{typed} is of type {}", setting.item.type_name());
        return Err(Error::host(summary).with_remedy("give one value, in quotes"));
    };
    let outcome = if key.starts_with("quota.") {
        set_quota(config, &setting.path[1..], &value)
    } else if seen.insert(key.clone()) {
        set(config, &key, &value)
    } else {
        return Err(Error::host(format!("{key} is set twice")).with_remedy("keep one"));
    };
    outcome.map_err(|rejection| match rejection {
        Rejection::BadValue(invalid) => {
            invalid.into_error(&format!("{typed} = \"{}\"", excerpt(&value)))
        }
        Rejection::UnknownKey => {
            Error::host(format!("unknown key {typed}")).with_remedy(instead_of(&key))
        }
    })
}

fn instead_of(unknown_key: &str) -> String {
    if unknown_key == "queue" {
        return "write queue.order = \"fair\" or \"fifo\"".into();
    }
    if let Some((table, key)) = unknown_key.split_once('.')
        && table != "quota"
        && KEYS.contains(&key)
    {
        return format!("put {key} above [{}]", excerpt(table));
    }
    if unknown_key.split('.').next() == Some("quota") {
        return "[quota] takes default, [quota.users] and [quota.groups] take names, and other keys go above them"
            .into();
    }
    match text::nearest(unknown_key, KEYS) {
        Some(key) => format!("did you mean {key}?"),
        None => "remove it. The manual's reference.md lists the keys".into(),
    }
}

/// A number or boolean is read like the same thing in quotes.
fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.value().trim().to_owned()),
        Value::Integer(number) => Some(number.value().to_string()),
        Value::Float(number) => Some(number.value().to_string()),
        Value::Boolean(truth) => Some(truth.value().to_string()),
        Value::Datetime(_) | Value::Array(_) | Value::InlineTable(_) => None,
    }
}

/// An array is read like its items in one string, with commas between them.
fn list_as_text(items: &Array) -> Option<String> {
    let items: Option<Vec<String>> = items.iter().map(as_text).collect();
    Some(items?.join(","))
}

fn set(config: &mut Config, key: &str, value: &str) -> Result<(), Rejection> {
    match key {
        "state_dir" => config.state_dir = absolute_path(value)?,
        "data_dir" => config.data_dir = absolute_path(value)?,
        "driver_root" => config.driver_root = absolute_path(value)?,
        "cgroup_root" => config.cgroup_root = absolute_path(value)?,
        "runtime" => config.runtime = Some(runtime(value)?),
        "policy" => config.policy = units::choice(value)?,
        "keep_whole" => config.keep_whole = whole_number(value)?,
        "min_free" => config.min_free = Bytes::parse(value)?,
        "idle_below" => config.idle_below = Bytes::parse(value)?,
        "context_reserve" => config.context_reserve = ContextReserve::parse(value)?,
        "enforce" => config.enforce = units::choice(value)?,
        "nvml_timeout" => config.nvml_timeout = units::duration(value)?,
        "pending_timeout" => config.pending_timeout = units::duration(value)?,
        "lock_timeout" => config.lock_timeout = units::duration(value)?,
        "restart_grace" => config.restart_grace = units::duration_or_zero(value)?,
        "require_user" => config.require_user = units::boolean(value)?,
        "unannotated" => config.unannotated = units::choice(value)?,
        "syslog" => config.syslog = unless_off(value, absolute_path)?,
        "log" => config.log = units::choice(value)?,
        "hosts" => config.hosts = remote::parse_hosts(value)?,
        "logins.request" => config.login_request = request(value)?,
        "queue.order" => config.queue.order = units::choice(value)?,
        "queue.priority_after" => config.queue.priority_after = units::duration(value)?,
        "queue.backfill" => {
            config.queue.backfill = unless_off(value, units::duration_or_zero)?.unwrap_or_default();
        }
        "queue.limit" => config.queue.limit = whole_number(value)?,
        "queue.limit_per_user" => config.queue.limit_per_user = whole_number(value)?,
        "monitor.interval" => config.monitor_interval = units::duration(value)?,
        "history.keep" => config.history_keep = retention(value)?,
        "reclaim.max_time" => config.reclaim.max_time = unless_off(value, units::duration)?,
        "reclaim.max_grace" => config.reclaim.max_grace = units::duration_or_zero(value)?,
        "reclaim.idle_after" => config.reclaim.idle_after = unless_off(value, units::duration)?,
        "reclaim.idle_when" => config.reclaim.idle_when = units::choice(value)?,
        "reclaim.over_share" => config.reclaim.over_share = units::choice(value)?,
        "reclaim.outside" => config.reclaim.outside = units::choice(value)?,
        "reclaim.notice" => config.reclaim.notice = units::duration_or_zero(value)?,
        "reclaim.terminals" => config.reclaim.terminals = units::boolean(value)?,
        "reclaim.notify" => config.reclaim.notify = unless_off(value, absolute_path)?,
        "reclaim.exempt" => config.reclaim.exempt = people(value)?,
        _ => return Err(Rejection::UnknownKey),
    }
    Ok(())
}

fn set_quota(config: &mut Config, path: &[&str], value: &str) -> Result<(), Rejection> {
    let Some((first, rest)) = path.split_first() else {
        return Err(Rejection::UnknownKey);
    };
    // To TOML, an unquoted john.doe is the key doe in the table john.
    let name = rest.join(".");
    match first.to_ascii_lowercase().as_str() {
        "default" if name.is_empty() => config.quota.default = quota(value)?,
        "users" if !name.is_empty() => {
            config.quota.users.insert(name, quota(value)?);
        }
        "groups" if !name.is_empty() => {
            let name = name.trim_start_matches('@').to_owned();
            config.quota.groups.insert(name, quota(value)?);
        }
        _ => return Err(Rejection::UnknownKey),
    }
    Ok(())
}

/// `None` for `false`, `"off"` and the like.
fn unless_off<T>(text: &str, parse: fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    if units::boolean(text) == Ok(false) {
        return Ok(None);
    }
    parse(text).map(Some)
}

/// Only commas part them, because a group's name may have a space.
fn people(text: &str) -> Parsed<Vec<Who>> {
    let names = text.split(',').filter(|name| !name.trim().is_empty());
    names.map(Who::parse).collect()
}

fn request(text: &str) -> Parsed<Settings> {
    let request =
        variable::parse(text).and_then(|typed| Request::from_settings(typed, Spelling::Variable));
    request.map(|request| request.typed).map_err(|error| {
        Invalid::new(
            format!("is no request ({})", error.summary),
            "write it like \"up-to=all\" or \"memory=8GiB\"",
        )
    })
}

fn whole_number(text: &str) -> Parsed<usize> {
    text.parse()
        .map_err(|_| Invalid::new("is not a whole number", "write it like 0 or 2"))
}

/// Someone who writes 6M for six months must not lose all of history.
fn retention(text: &str) -> Parsed<Duration> {
    match units::long_duration(text)? {
        keep if keep >= units::DAY => Ok(keep),
        _ => Err(Invalid::new("is under a day", "write it like 90d or 2y")),
    }
}

fn absolute_path(text: &str) -> Parsed<PathBuf> {
    if !text.starts_with('/') || text.contains(char::is_control) {
        return Err(Invalid::new("is not an absolute path", "start it with /"));
    }
    Ok(text.into())
}

/// A program's name, or its absolute path.
fn runtime(text: &str) -> Parsed<PathBuf> {
    if text.is_empty() || text.contains('/') {
        return absolute_path(text);
    }
    match text.to_ascii_lowercase().as_str() {
        known @ ("runc" | "crun") => Ok(known.into()),
        _ => Ok(text.into()),
    }
}

fn quota(text: &str) -> Parsed<Option<f64>> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(None);
    }
    match Ratio::parse(text) {
        Some(worth) => Ok(Some(worth.to_f64())),
        None => Err(Invalid::new(
            "is not a number of GPUs",
            "write it like 2, 0.5 or \"unlimited\"",
        )),
    }
}
