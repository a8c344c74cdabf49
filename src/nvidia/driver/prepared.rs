//! The driver as one directory, which a container gets with one mount instead of one for each file.
//!
//! Its files are hard links, so it takes no space, and they have the labels of NVIDIA's own.

use crate::host::files::{self, PUBLIC_FOLDER};
use crate::host::logging::OrLog;
use crate::model::driver::{CUDA, DriverFiles};
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

fn parent_of_all(data_dir: &Path) -> PathBuf {
    data_dir.join("drivers")
}

/// The directory for exactly these files. Making a missing one takes root, and a `data_dir` on the
/// driver's file system.
pub fn find_or_make(data_dir: &Path, version: &str, files: &DriverFiles) -> io::Result<PathBuf> {
    let parent = parent_of_all(data_dir);
    let of_this_version = format!("{}-", version.replace('/', ""));
    let folder = parent.join(format!("{of_this_version}{:016x}", fingerprint(files)?));
    if !is_complete(&folder) {
        make(&parent, &of_this_version, &folder, files)?;
        // Another version's kernel module is no longer loaded, so no container can still use its files.
        remove_where(data_dir, |name| !name.starts_with(&of_this_version));
    }
    if files::is_noexec(&folder) {
        return Err(io::Error::other("its file system is mounted noexec"));
    }
    Ok(folder)
}

/// The fingerprint changes when a package adds, removes or replaces a file, even within one version of the driver.
fn fingerprint(files: &DriverFiles) -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    for file in files.libraries_and_programs() {
        (&file.name, file.source.metadata()?.ino()).hash(&mut hasher);
    }
    files.links().for_each(|link| link.hash(&mut hasher));
    Ok(hasher.finish())
}

fn is_complete(folder: &Path) -> bool {
    folder.join(CUDA).exists()
}

fn make(parent: &Path, prefix: &str, folder: &Path, files: &DriverFiles) -> io::Result<()> {
    files::make_folders(parent)?;
    let mut unfinished = tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?;
    fill(unfinished.path(), files)?;
    match fs::rename(unfinished.path(), folder) {
        Ok(()) => unfinished.disable_cleanup(true),
        // Another start has just made it.
        Err(_) if is_complete(folder) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

fn fill(folder: &Path, files: &DriverFiles) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(PUBLIC_FOLDER))?;
    // What is made in the directory inherits this label.
    if let Some(beside_libcuda) = files.cuda().parent() {
        files::copy_selinux_label(beside_libcuda, folder).or_log("label the driver's directory");
    }
    for file in files.libraries_and_programs() {
        let link = place(folder, &file.name)?;
        linkat(
            AT_FDCWD,
            &file.source,
            AT_FDCWD,
            &link,
            AtFlags::AT_SYMLINK_FOLLOW,
        )?;
    }
    for (name, target) in files.links() {
        symlink(target, place(folder, name)?)?;
    }
    Ok(())
}

/// The path for `name`, with any subdirectory made.
fn place(folder: &Path, name: &str) -> io::Result<PathBuf> {
    if let Some((subdirectory, _)) = name.split_once('/') {
        files::make_folders(&folder.join(subdirectory))?;
    }
    Ok(folder.join(name))
}

/// Call this only while no container runs, because it takes the files from any that has them mounted.
pub fn remove_all_but(data_dir: &Path, kept: Option<&Path>) {
    remove_where(data_dir, |name| {
        !kept.is_some_and(|kept| kept.ends_with(name))
    });
}

fn remove_where(data_dir: &Path, is_unused: impl Fn(&str) -> bool) {
    for entry in files::list(&parent_of_all(data_dir)) {
        if is_unused(&entry.file_name().to_string_lossy()) {
            let path = entry.path();
            fs::remove_dir_all(&path).or_log(format_args!("remove {}", path.display()));
        }
    }
}
