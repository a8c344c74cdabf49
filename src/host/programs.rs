//! Finds programs, and becomes one.

use crate::error::{Context, Result};
use nix::errno::Errno;
use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Where `install` copies tfgpu to. CoreOS can write the first, Flatcar the second, and a
/// bootc image only the last.
pub const PROGRAM_PLACES: [&str; 3] = [
    "/usr/local/bin/tfgpu",
    "/opt/bin/tfgpu",
    "/var/lib/tfgpu/bin/tfgpu",
];
/// The `PATH` for what runs as root, in place of the caller's or the image's.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
}

/// This program's own path, even if an upgrade has just replaced the file.
pub fn own_path() -> Result<PathBuf> {
    let path = env::current_exe().context("find this program's path")?;
    match path
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"))
    {
        Some(replaced) => Ok(replaced.into()),
        None => Ok(path),
    }
}

/// Like `own_path`, but it prefers a copy that is installed. `cargo install` leaves the first in a home directory.
pub fn installed_path() -> Result<PathBuf> {
    let own = own_path()?;
    let is_copy = |place: &&str| {
        fs::read(place).is_ok_and(|copy| fs::read(&own).is_ok_and(|own| own == copy))
    };
    let copy = ["/usr/bin/tfgpu"]
        .into_iter()
        .chain(PROGRAM_PLACES)
        .find(is_copy);
    Ok(copy.map_or(own, PathBuf::from))
}

/// Whether the program and its directories are open to every user.
pub fn can_anyone_run(program: &Path) -> bool {
    let is_open = |path: &Path| path.metadata().is_ok_and(|found| found.mode() & 0o001 != 0);
    is_program(program) && program.ancestors().all(is_open)
}

/// The program that an upgrade has put in this one's place, if one has.
pub fn replacement() -> Option<PathBuf> {
    let path = own_path().ok()?;
    let is_replaced = env::current_exe().ok()? != path && is_program(&path);
    is_replaced.then_some(path)
}

/// The error that `exec` is sure to give, if there is one.
pub fn why_cannot_run(program: &Path) -> Option<Errno> {
    if !may_exist(program) {
        return Some(Errno::ENOENT);
    }
    if is_path(program) && !is_program(program) {
        return Some(Errno::EACCES);
    }
    None
}

/// Otherwise it is a name, to be looked for in `PATH`.
fn is_path(program: &Path) -> bool {
    program.as_os_str().as_encoded_bytes().contains(&b'/')
}

/// Whether `exec` may find `program`. Its own answer would be "permission denied" whenever a
/// directory in `PATH` is closed to this user.
pub fn may_exist(program: &Path) -> bool {
    if is_path(program) {
        return program.try_exists().unwrap_or(true);
    }
    match env::var_os("PATH") {
        Some(path) => env::split_paths(&path).any(|folder| folder.join(program).is_file()),
        None => true,
    }
}

/// The file that a shell would run.
pub fn find(program: &Path) -> Option<PathBuf> {
    if is_path(program) {
        return Some(program.to_owned());
    }
    let path = env::var_os("PATH")?;
    let mut candidates = env::split_paths(&path).map(|folder| folder.join(program));
    candidates.find(|candidate| is_program(candidate))
}

/// Becomes `arguments[0]`, which is found as a shell would find it. Unlike `Command::exec`, this
/// leaves the signal settings as they are.
pub fn exec(arguments: &[OsString], env: Option<&[OsString]>) -> nix::Result<Infallible> {
    let arguments = c_strings(arguments)?;
    let program = arguments.first().ok_or(Errno::EINVAL)?;
    match env {
        Some(env) => nix::unistd::execvpe(program, &arguments, &c_strings(env)?),
        None => nix::unistd::execvp(program, &arguments),
    }
}

fn c_strings(words: &[OsString]) -> nix::Result<Vec<CString>> {
    words
        .iter()
        .map(|word| CString::new(word.as_encoded_bytes()).or(Err(Errno::EINVAL)))
        .collect()
}
