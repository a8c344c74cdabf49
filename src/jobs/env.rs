//! The env that a job's caller has, and the one that its command gets.

use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::model::lease::{ID_VARIABLE, LeaseId};
use crate::model::request::visible;
use crate::nvidia::cap_library::session::Session;
use crate::workload::{
    CONFIG_PROTO_VARIABLE, ENV_RECORD, Env, GPUS_VARIABLE, LEASES_VARIABLES, LIBRARY_SEARCH,
    MOUNT_POINTS, SEARCH_PATHS, SPELLINGS_VARIABLE,
};
use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub type Variables = BTreeMap<OsString, OsString>;

/// Without this, Python keeps what it prints to a file in a buffer, which a stop then loses.
pub const UNBUFFERED: &str = "PYTHONUNBUFFERED";

/// The caller's `CUDA_VISIBLE_DEVICES`, unless it was an outer job or container of tfgpu's that set it.
pub fn callers_gpus() -> Option<String> {
    let value = env::var_os(visible::VARIABLE)?
        .to_string_lossy()
        .into_owned();
    if env::var(SPELLINGS_VARIABLE).is_ok_and(|given| given == value) {
        return None;
    }
    match env::var(GPUS_VARIABLE) {
        Ok(granted) if visible::is_tfgpus_own(&value, &granted) => None,
        _ => Some(value),
    }
}

/// The lease of the job that this command is run in.
pub fn outer_lease() -> Option<LeaseId> {
    LeaseId::parse(&env::var(ID_VARIABLE).ok()?)
}

/// This process's env for a job that may start once any outer job has ended.
pub fn to_store() -> Variables {
    let mut variables: Variables = env::vars_os().collect();
    remove_outer_job(&mut variables);
    variables.entry(UNBUFFERED.into()).or_insert("1".into());
    variables
}

/// An engine's client gets no edits, but it must not pass for an outer job's work.
pub fn for_engine() -> Vec<OsString> {
    as_entries(env::vars_os().filter(|(key, _)| key != ID_VARIABLE))
}

fn as_entries(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Vec<OsString> {
    variables
        .into_iter()
        .map(|(key, value)| [key, value].join(OsStr::new("=")))
        .collect()
}

/// This process's env with the edits made, as `KEY=VALUE`.
pub fn edited(edits: &Env, config: &Config) -> Vec<OsString> {
    as_entries(with_edits(env::vars_os().collect(), edits, config))
}

pub fn with_edits(mut variables: Variables, edits: &Env, config: &Config) -> Variables {
    remove_outer_job(&mut variables);
    for session in [Session::of(config), Session::of_logins(config)] {
        remove_entries(&mut variables, LIBRARY_SEARCH, &session.folder);
    }
    let changes = edits.changes(|key| variables.get(OsStr::new(key)));
    for (key, value) in changes {
        match value {
            Some(value) => variables.insert(key.into(), value),
            None => variables.remove(OsStr::new(key)),
        };
    }
    variables
}

/// For work that gets no edits, but has inherited the env of a job that did.
pub fn without_outer_job(mut variables: Variables) -> Variables {
    if outer_lease().is_some() {
        remove_outer_job(&mut variables);
        variables.retain(|key, _| LEASES_VARIABLES.iter().all(|own| key != own));
    }
    variables
}

/// Inside another job, that job's Python loader and capping library would apply its limits as well.
fn remove_outer_job(variables: &mut Variables) {
    let config_proto = env::var_os(CONFIG_PROTO_VARIABLE).unwrap_or_default();
    let Some(outer) = Path::new(&config_proto).parent() else {
        return;
    };
    // A user may have pointed the variable at a file of their own.
    if !outer.join(ENV_RECORD).exists() {
        return;
    }
    // A container's library directory has its driver, which the job needs too.
    let keys: &[&str] = if MOUNT_POINTS.iter().any(|point| outer == Path::new(point)) {
        &["PYTHONPATH"]
    } else {
        &SEARCH_PATHS
    };
    for key in keys {
        remove_entries(variables, key, outer);
    }
}

/// Takes what is inside `folder` out of a search path.
fn remove_entries(variables: &mut Variables, key: &str, folder: &Path) {
    let Some(search_path) = variables.get(OsStr::new(key)) else {
        return;
    };
    let mut others: Vec<PathBuf> = env::split_paths(search_path).collect();
    others.retain(|entry| !entry.starts_with(folder));
    if others.is_empty() {
        variables.remove(OsStr::new(key));
    } else if let Some(others) = env::join_paths(others).or_log("rebuild a search path") {
        variables.insert(key.into(), others);
    }
}
