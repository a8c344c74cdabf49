//! Private namespaces, for child processes that must see less of the host, and those of rootless engines.

use super::files;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{getegid, geteuid};
use std::os::unix::fs::MetadataExt;
use std::{fs, io, path::Path};

const NONE: Option<&str> = None;

/// Gives this process, which must have one thread, mounts of its own. A user who is not root gets a
/// user namespace for that, where the host allows one.
pub fn enter_private_mounts() -> io::Result<()> {
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        let uid = geteuid();
        let gid = getegid();
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    // Our mounts must not reach the host. Its unmounts must reach us, or a stuck process would pin them.
    Ok(mount(
        NONE,
        "/",
        NONE,
        MsFlags::MS_REC | MsFlags::MS_SLAVE,
        NONE,
    )?)
}

/// Leaves the private mounts that systemd gives a hardened service. This process must have one thread.
pub fn enter_hosts_mounts() -> io::Result<()> {
    const HOSTS: &str = "/proc/1/ns/mnt";
    if fs::read_link(HOSTS)? == fs::read_link("/proc/self/ns/mnt")? {
        return Ok(());
    }
    Ok(setns(fs::File::open(HOSTS)?, CloneFlags::CLONE_NEWNS)?)
}

/// Makes this process's next child the first process of a new PID namespace.
pub fn isolate_next_child() -> io::Result<()> {
    enter_private_mounts()?;
    Ok(unshare(CloneFlags::CLONE_NEWPID)?)
}

/// Makes `/proc` show this process's own PID namespace.
pub fn mount_proc() -> io::Result<()> {
    let flags = MsFlags::MS_NODEV | MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC;
    Ok(mount(Some("proc"), "/proc", Some("proc"), flags, NONE)?)
}

pub fn bind(source: &Path, destination: &Path) -> io::Result<()> {
    Ok(mount(
        Some(source),
        destination,
        NONE,
        MsFlags::MS_BIND | MsFlags::MS_REC,
        NONE,
    )?)
}

pub fn mount_tmpfs(folder: &Path) -> io::Result<()> {
    Ok(mount(
        Some("tmpfs"),
        folder,
        Some("tmpfs"),
        MsFlags::MS_NODEV,
        NONE,
    )?)
}

/// Makes one mount read-only, with no device that can be opened. The mounts below it stay as they are.
pub fn seal(point: &Path) -> io::Result<()> {
    // In a user namespace a remount may add these flags but not drop them, so it sets them all.
    let sealed = MsFlags::MS_NODEV | MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC | MsFlags::MS_RDONLY;
    Ok(mount(
        NONE,
        point,
        NONE,
        MsFlags::MS_REMOUNT | MsFlags::MS_BIND | sealed,
        NONE,
    )?)
}

/// Makes a device node impossible to open or replace. Call `enter_private_mounts` first.
pub fn deny_node(node: &Path) -> io::Result<()> {
    bind(node, node)?;
    seal(node)
}

/// Whether `path` is, or would be created, in RootlessKit's private copy of a directory such as `/run`.
/// The copy is a tmpfs. It has the original mounted at `.roNUMBER`, and a link to each entry that the
/// original had when the engine started.
pub fn is_in_private_copy(path: &Path) -> bool {
    path.ancestors()
        .any(|entry| !entry.is_symlink() && entry.parent().is_some_and(is_private_copy))
}

fn is_private_copy(folder: &Path) -> bool {
    let device = |path: &Path| path.symlink_metadata().map(|found| found.dev()).ok();
    files::list(folder).iter().any(|entry| {
        entry.file_name().to_string_lossy().starts_with(".ro")
            && device(&entry.path()) != device(&folder.join("."))
    })
}
