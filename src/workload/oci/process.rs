//! The env of an OCI process: the container's own, or one for `exec`.

use super::json::array;
use crate::error::Result;
use crate::model::request::visible;
use crate::text::join;
use crate::workload::{Env, SEARCH_PATHS, is_in_lease_folder};
use serde_json::Value;

pub fn apply_env(process: &mut Value, env: &Env) -> Result<()> {
    let entries = array(process, &["env"])?;
    for (key, value) in env.changes(|key| current_value(entries, key)) {
        entries.retain(|entry| value_of(entry, key).is_none());
        if let Some(value) = value {
            entries.push(format!("{key}={}", value.display()).into());
        }
    }
    Ok(())
}

/// As `apply_env`, for a process that `exec` starts, which may choose among the container's GPUs.
pub fn apply_env_for_exec(process: &mut Value, mut env: Env) -> Result<()> {
    if let Some(choice) = current_value(array(process, &["env"])?, visible::VARIABLE) {
        env.keep_choice(choice);
    }
    apply_env(process, &env)
}

/// If a variable is set twice, runtimes take the last value.
pub(super) fn current_value<'a>(entries: &'a [Value], key: &str) -> Option<&'a str> {
    entries.iter().rev().find_map(|entry| value_of(entry, key))
}

/// `None` if the entry sets another variable.
fn value_of<'a>(entry: &'a Value, key: &str) -> Option<&'a str> {
    entry.as_str()?.strip_prefix(key)?.strip_prefix('=')
}

pub fn remove_own_search_paths(process: &mut Value) {
    if let Some(Value::Array(entries)) = process.get_mut("env") {
        entries.retain_mut(remove_own_folders);
    }
}

/// Returns whether anything of the entry is left.
fn remove_own_folders(entry: &mut Value) -> bool {
    for key in SEARCH_PATHS {
        let Some(search_path) = value_of(entry, key) else {
            continue;
        };
        let others = search_path
            .split(':')
            .filter(|folder| !is_in_lease_folder(folder));
        if others.clone().next().is_none() {
            return false;
        }
        *entry = format!("{key}={}", join(others, ":")).into();
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde::Deserialize;
    use serde_json::json;

    #[test]
    fn each_variable_is_set_once_and_the_others_keep_their_order() {
        let env = Env {
            set: vec![("A".into(), "new".into())],
            unset: vec!["B".into()],
            prepend: vec![("P".into(), "/t".into())],
            ..Env::default()
        };
        let mut process =
            json!({"env": ["A=1", "AB=2", "B=3", "P=/first", "P=/last", "C=4", "A=5"]});
        apply_env(&mut process, &env).unwrap();
        assert_eq!(
            process["env"],
            json!(["AB=2", "C=4", "A=new", "P=/t:/last"])
        );
    }

    #[test]
    fn an_exec_keeps_its_choice_of_gpu_only_if_the_stored_env_has_the_engines() {
        for (engines_choice, expected) in [
            (Some(json!([])), "1"),
            (Some(json!(["1"])), "0,1"),
            (None, "0,1"),
        ] {
            let mut stored =
                json!({"set": [["TFGPU_GPUS", "GPU-a,GPU-b"], [visible::VARIABLE, "0,1"]]});
            if let Some(choice) = engines_choice {
                stored["engines_choice"] = choice;
            }
            let mut process = json!({"env": ["CUDA_VISIBLE_DEVICES=1"]});
            apply_env_for_exec(&mut process, Env::deserialize(&stored).unwrap()).unwrap();
            let entries = process["env"].as_array().unwrap();
            assert_eq!(
                current_value(entries, visible::VARIABLE),
                Some(expected),
                "{stored}"
            );
        }
    }

    #[test]
    fn an_earlier_starts_directories_are_taken_out() {
        let mut process = json!({"env": [
            "PYTHONPATH=/run/tfgpu/python:/app",
            "LD_LIBRARY_PATH=/run/tfgpu/lib",
            "CUDA_INJECTION64_PATH=/run/tfgpu/driver/libtfgpu-tripwire.so",
            "PATH=/bin:/.tfgpu/bin",
            "OTHER=/run/tfgpu/bin",
        ]});
        remove_own_search_paths(&mut process);
        assert_eq!(
            process["env"],
            json!(["PYTHONPATH=/app", "PATH=/bin", "OTHER=/run/tfgpu/bin"])
        );
    }
}
