//! CRI-O gets a drop-in with a runtime handler.

use super::{NAME, Root, SHARED_HOOKS, lookup, relocated, strings};
use crate::error::Result;
use toml_edit::DocumentMut;

pub const FILE: &str = "/etc/crio/crio.conf.d/50-tfgpu.conf";
/// Where CRI-O's own packages keep conmon, runc and crun.
pub const PRIVATE_PROGRAMS: &str = "/usr/libexec/crio";

/// Its files, in order.
pub fn settings(root: &Root) -> Vec<String> {
    [vec!["/etc/crio/crio.conf".into()], root.list("/etc/crio/crio.conf.d", "")].concat()
}

/// What the last file that has it says.
fn last<T>(root: &Root, but: &str, read: impl Fn(&DocumentMut) -> Option<T>) -> Result<Option<T>> {
    let mut others = settings(root).into_iter().filter(|file| file != but);
    others.try_fold(None, |found, file| Ok(read(&root.toml(&file)?).or(found)))
}

pub fn wired(root: &Root, folder: &str) -> Result<String> {
    let monitor = last(root, FILE, |document| {
        let runtimes = lookup(document, &["crio", "runtime", "runtimes"])?.as_table_like()?;
        runtimes.iter().find_map(|(_, runtime)| runtime.get("monitor_path")?.as_str().map(String::from))
    })?;
    let private = Some(format!("{PRIVATE_PROGRAMS}/conmon")).filter(|path| root.path(path).exists());
    let monitor = toml_edit::Value::from(monitor.or(private).unwrap_or_default());
    let text = relocated(include_str!("../../packaging/cri-o/50-tfgpu.conf"), folder);
    Ok(text.replace("monitor_path = \"\"", &format!("monitor_path = {monitor}")))
}

pub fn wiring(root: &Root) -> Result<Option<String>> {
    last(root, "", |document| {
        lookup(document, &["crio", "runtime", "runtimes", NAME, "runtime_path"])?.as_str().map(String::from)
    })
}

pub fn hooks_dir(root: &Root) -> Result<Vec<String>> {
    let set = last(root, "", |document| {
        lookup(document, &["crio", "runtime", "hooks_dir"])
            .map(|item| strings(Some(item)).map(String::from).collect())
    })?;
    Ok(set.unwrap_or_else(|| vec![SHARED_HOOKS.into()]))
}
