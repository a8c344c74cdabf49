//! Puts the wrapper in front of Podman's crun and runc.
//!
//! Both keep their names, because a container remembers its runtime by name. So existing containers get
//! the wrapper too, and every container can still be stopped once tfgpu is gone.

use super::FILE;
use super::files::{self, Reader};
use crate::engines::{Root, Wired, toml, wrapped};
use crate::error::{Error, Result};
use crate::host::programs::is_program;
use crate::text::excerpt;
use toml_edit::Array;

/// Podman's default is the first that is installed.
const KNOWN: [&str; 2] = ["crun", "runc"];
/// Where Podman looks for them, in its order.
const FOLDERS: [&str; 6] = [
    "/usr/bin",
    "/usr/sbin",
    "/usr/local/bin",
    "/usr/local/sbin",
    "/sbin",
    "/bin",
];
const DEFAULT: [&str; 2] = ["engine", "runtime"];

/// The paths that Podman tries for a runtime, which is given by name or by path.
fn paths_of(root: &Root, files: &[String], runtime: &str) -> Result<Vec<String>> {
    if runtime.starts_with('/') {
        return Ok(vec![runtime.to_owned()]);
    }
    match root.last_setting(files, &["engine", "runtimes", runtime])? {
        Some(paths) => Ok(toml::strings(Some(&paths))),
        None => Ok(FOLDERS.map(|folder| format!("{folder}/{runtime}")).into()),
    }
}

fn program_of(root: &Root, files: &[String], runtime: &str) -> Result<Option<String>> {
    let mut paths = paths_of(root, files, runtime)?.into_iter();
    Ok(paths.find(|path| is_program(&root.path(path))))
}

/// The default runtime's program, or else its name.
pub fn default_runtime(root: &Root) -> Result<String> {
    let files = Reader::ROOT.files(root);
    if let Some(name) = toml::string(root.last_setting(&files, &DEFAULT)?.as_ref()) {
        return Ok(program_of(root, &files, &name)?.unwrap_or(name));
    }
    for name in KNOWN {
        if let Some(program) = program_of(root, &files, name)? {
            return Ok(program);
        }
    }
    Ok("runc".into())
}

/// `None` if Podman's default is one of the runtimes that get the wrapper.
fn other_default(root: &Root) -> Result<Option<Error>> {
    let files = Reader::ROOT.files(root);
    let default = toml::string(root.last_setting(&files, &DEFAULT)?.as_ref());
    let Some(name) = default.filter(|name| !KNOWN.contains(&name.as_str())) else {
        return Ok(None);
    };
    if wrapped::is_wrapper(&default_runtime(root)?) {
        return Ok(None);
    }
    let summary = format!(
        "Podman's default runtime is {}, which tfgpu does not wrap",
        excerpt(&name)
    );
    let remedy = "set runtime to crun or runc in containers.conf";
    Ok(Some(Error::host(summary).with_remedy(remedy)))
}

/// The table for tfgpu's drop-in, which Podman reads between `earlier` and `later`.
pub fn wrapped(root: &Root, earlier: &[String], later: &[String]) -> Result<Wired> {
    let mut wired = Wired::new(
        "\n# Podman takes the first path that exists, so it carries on if the wrapper is removed.\n[engine.runtimes]\n",
        [],
    );
    if let Some(error) = other_default(root)? {
        return Err(error);
    }
    for name in KNOWN {
        if root
            .last_setting(later, &["engine", "runtimes", name])?
            .is_some()
        {
            let summary = format!("a file that Podman reads after {FILE} sets the paths of {name}");
            return Err(
                Error::host(summary).with_remedy("give that file a name that sorts earlier")
            );
        }
        let program = program_of(root, earlier, name)?;
        let Some(program) = program.filter(|path| path.starts_with('/') && !path.contains(".."))
        else {
            continue;
        };
        let link = wrapped::link_for(&program);
        wired.text += &format!("{name} = {}\n", Array::from_iter([&link, &program]));
        wired.programs.push(link);
    }
    if wired.programs.is_empty() {
        return Err(Error::host("Podman has neither crun nor runc").with_remedy("install one"));
    }
    Ok(wired)
}

/// Another file's text without a default that is the wrapper. `None` if it has none.
pub fn without_default(root: &Root, file: &str) -> Result<Option<String>> {
    let mut document = root.toml(file)?;
    let Some(default) = toml::string(toml::lookup(&document, &DEFAULT)) else {
        return Ok(None);
    };
    if !paths_of(root, &files::of_the_host(root), &default)?
        .iter()
        .all(|path| wrapped::is_wrapper(path))
    {
        return Ok(None);
    }
    toml::remove_if_equal(&mut document, &DEFAULT, &default);
    Ok(Some(document.to_string()))
}
