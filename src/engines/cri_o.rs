//! CRI-O gets a drop-in with a runtime handler.

use super::{NAME, Root, SHARED_HOOKS, lookup, relocated, strings};
use crate::error::Result;
use toml_edit::{DocumentMut, Item, TableLike};

pub const FILE: &str = "/etc/crio/crio.conf.d/50-tfgpu.conf";
/// Where CRI-O's own packages keep conmon, runc and crun.
pub const PRIVATE_PROGRAMS: &str = "/usr/libexec/crio";

/// Its files, in order.
pub fn settings(root: &Root) -> Vec<String> {
    [
        vec!["/etc/crio/crio.conf".into()],
        root.list("/etc/crio/crio.conf.d", ""),
    ]
    .concat()
}

/// What the last file that has it says.
fn last<T>(root: &Root, but: &str, read: impl Fn(&DocumentMut) -> Option<T>) -> Result<Option<T>> {
    let mut others = settings(root).into_iter().filter(|file| file != but);
    others.try_fold(None, |found, file| Ok(read(&root.toml(&file)?).or(found)))
}

fn runtime_table(document: &mut DocumentMut) -> Option<&mut dyn TableLike> {
    lookup(document, &["crio", "runtime"])?;
    document["crio"]["runtime"].as_table_like_mut()
}

/// `None` if nothing else is set there.
pub fn unwired(root: &Root) -> Result<Option<String>> {
    fn is_bare(item: &Item) -> bool {
        item.as_table_like()
            .is_some_and(|table| table.iter().all(|(_, item)| is_bare(item)))
    }
    let mut document = root.toml(FILE)?;
    if let Some(runtime) = runtime_table(&mut document) {
        runtime
            .get_mut("runtimes")
            .and_then(Item::as_table_like_mut)
            .map(|runtimes| runtimes.remove(NAME));
        if runtime.get("default_runtime").and_then(Item::as_str) == Some(NAME) {
            runtime.remove("default_runtime");
        }
    }
    Ok((!is_bare(document.as_item())).then(|| document.to_string()))
}

pub fn wired(root: &Root, current: &str, folder: &str) -> Result<String> {
    let (mut document, program) = (root.toml(FILE)?, format!("{folder}/tfgpu-runtime"));
    let handler = runtime_table(&mut document).and_then(|runtime| {
        runtime
            .get_mut("runtimes")?
            .as_table_like_mut()?
            .get_mut(NAME)?
            .as_table_like_mut()
    });
    if let Some(handler) = handler {
        if handler.get("runtime_path").and_then(Item::as_str) != Some(&program) {
            handler.insert("runtime_path", toml_edit::value(program));
        }
        return Ok(document.to_string());
    }
    let monitor = last(root, FILE, |document| {
        let runtimes = lookup(document, &["crio", "runtime", "runtimes"])?.as_table_like()?;
        runtimes
            .iter()
            .find_map(|(_, runtime)| runtime.get("monitor_path")?.as_str().map(String::from))
    })?;
    let private =
        Some(format!("{PRIVATE_PROGRAMS}/conmon")).filter(|path| root.path(path).exists());
    let monitor = toml_edit::Value::from(monitor.or(private).unwrap_or_default());
    let text = relocated(include_str!("../../packaging/cri-o/50-tfgpu.conf"), folder);
    let gap = if current.is_empty() { "" } else { "\n" };
    Ok([
        current,
        gap,
        &text.replace("monitor_path = \"\"", &format!("monitor_path = {monitor}")),
    ]
    .concat())
}

pub fn wiring(root: &Root) -> Result<Option<String>> {
    last(root, "", |document| {
        lookup(
            document,
            &["crio", "runtime", "runtimes", NAME, "runtime_path"],
        )?
        .as_str()
        .map(String::from)
    })
}

pub fn hooks_dir(root: &Root) -> Result<Vec<String>> {
    let set = last(root, "", |document| {
        lookup(document, &["crio", "runtime", "hooks_dir"])
            .map(|item| strings(Some(item)).map(String::from).collect())
    })?;
    Ok(set.unwrap_or_else(|| vec![SHARED_HOOKS.into()]))
}

pub fn default_runtime(root: &Root) -> Result<Option<String>> {
    last(root, "", |document| {
        lookup(document, &["crio", "runtime", "default_runtime"])?
            .as_str()
            .map(String::from)
    })
}
