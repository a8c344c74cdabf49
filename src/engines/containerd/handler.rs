//! The table of tfgpu's runtime, which is a copy of the default runtime's.

use super::settings::Runtimes;
use crate::engines::inherit::Inheritance;
use crate::engines::{RUNTIME_NAME, Root, toml, wrapped};
use crate::model::request::DEFAULT_CONTAINER;
use toml_edit::{Array, Item, Table, TableLike, value};

pub const SHIM: &str = "io.containerd.runc.v2";
pub const CGROUP_DRIVER: &str = "SystemdCgroup";
const BINARY: &str = "BinaryName";
const ANNOTATIONS: &str = "pod_annotations";
/// containerd drops the annotations that no pattern lists, and the patterns heed letter case.
const OWN_ANNOTATIONS: [&str; 2] = ["tfgpu.*", "[Tt][Ff][Gg][Pp][Uu].*"];

const INHERITANCE: Inheritance = Inheritance {
    never: &["runtime_type", BINARY, ANNOTATIONS],
    // The kubelet names every pod's cgroup for the default runtime's driver.
    always: &[CGROUP_DRIVER],
};

/// The runtime to copy. `None` once tfgpu's own is the default.
fn model(runtimes: &Runtimes) -> Option<Table> {
    let name = runtimes.default_name();
    if name == RUNTIME_NAME && runtimes.own().is_some() {
        return None;
    }
    // The options of another shim, such as Kata's, mean nothing to runc's.
    let default = runtimes.get(&name).filter(uses_runcs_shim);
    let mut model = default.or_else(|| runtimes.get("runc")).unwrap_or_default();
    // Naming no cgroup driver is a choice too, which tfgpu's runtime must follow.
    if toml::lookup_in_any_case(&model, &["options", CGROUP_DRIVER]).is_none()
        && let Item::Table(options) = model.entry("options").or_insert(toml_edit::table())
    {
        options.insert(CGROUP_DRIVER, value(false));
    }
    Some(model)
}

fn uses_runcs_shim(runtime: &Table) -> bool {
    toml::string(runtime.get("runtime_type")).is_none_or(|shim| shim == SHIM)
}

pub fn binary_of(runtime: &dyn TableLike) -> Option<String> {
    toml::string(toml::lookup_in_any_case(runtime, &["options", BINARY]))
}

/// Completes `own`, and returns the program that it now names.
pub fn fill(
    own: &mut dyn TableLike,
    runtimes: &Runtimes,
    root: &Root,
    folder: &str,
) -> Result<String, String> {
    let model = model(runtimes);
    let runtime = model
        .as_ref()
        .map(|model| binary_of(model).unwrap_or_default());
    let program = wrapped::program(root, runtime.as_deref(), binary_of(own), folder);

    own.entry("runtime_type").or_insert(value(SHIM));
    pass_annotations(own, model.as_ref());
    let options = own.entry("options").or_insert(Item::Table(Table::new()));
    let options = options
        .as_table_like_mut()
        .ok_or("options is not a table")?;
    let key = toml::spelling_in(options, BINARY);
    toml::set_string(options, &key, &program);
    if let Some(model) = &model {
        INHERITANCE.apply(own, model);
    }
    Ok(program)
}

fn pass_annotations(own: &mut dyn TableLike, model: Option<&Table>) {
    let listed = toml::strings(own.get(ANNOTATIONS));
    let mut needed = toml::strings(model.and_then(|model| model.get(ANNOTATIONS)));
    needed.extend(OWN_ANNOTATIONS.map(String::from));
    needed.push(DEFAULT_CONTAINER.into());

    let mut patterns = listed.clone();
    for pattern in needed {
        if !patterns.contains(&pattern) {
            patterns.push(pattern);
        }
    }
    if patterns != listed {
        own.insert(ANNOTATIONS, value(Array::from_iter(patterns)));
    }
}

/// The program of tfgpu's runtime. `None` if a pod's annotations would not reach it.
pub fn wiring(runtimes: &Runtimes) -> Option<String> {
    let own = runtimes.own()?;
    let passes_annotations = toml::strings(own.get(ANNOTATIONS))
        .iter()
        .any(|pattern| pattern == "*" || OWN_ANNOTATIONS.contains(&pattern.as_str()));
    if !passes_annotations {
        return None;
    }
    binary_of(&own)
}

/// The default runtime's settings that tfgpu's lacks or contradicts.
pub fn differences(runtimes: &Runtimes, root: &Root) -> Vec<String> {
    let (Some(own), Some(model)) = (runtimes.own(), model(runtimes)) else {
        return Vec::new();
    };
    let mut keys = INHERITANCE.differences(&own, &model);
    let program = binary_of(&own).unwrap_or_default();
    if wrapped::differs(root, &program, &binary_of(&model).unwrap_or_default()) {
        keys.push(BINARY.into());
    }
    keys
}
