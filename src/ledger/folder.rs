//! Fills a lease's directory with the files that its workload gets.

use super::Ledger;
use crate::error::{Error, Result};
use crate::host::files::{self, Durability, PUBLIC_FILE, PUBLIC_FOLDER};
use crate::host::logging::OrLog;
use crate::model::lease::LeaseId;
use crate::workload::{BLAME, Content, ENV_RECORD, Env, Folder};
use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::sys::stat::{Mode, fstat, mkdirat};
use nix::unistd::{geteuid, linkat, symlinkat};
use rustix::fs::{XattrFlags, lsetxattr};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const PRIVATE_FOLDER: u32 = 0o700;
const WRITABLE_BY_ALL: u32 = 0o666;

impl Ledger {
    /// Any user of a container with the SELinux label `folder.label` can then read the files.
    pub fn write_folder(&self, id: &LeaseId, folder: &Folder) -> Result<()> {
        files::unmasked(|| write(&self.folder(id), folder))
            .map_err(|error| self.failure("write", &error))
    }

    /// The env of one of this user's leases, for a process that joins it.
    pub fn env_of(&self, id: &LeaseId) -> Result<Env> {
        const MAX_BYTES: u64 = 1 << 20;
        let path = self.own_folder(id)?.join(ENV_RECORD);
        files::read_json(&path, MAX_BYTES).ok_or_else(|| {
            Error::host(format!("cannot read {}", path.display()))
                .with_remedy("start the job again")
        })
    }

    /// Says who has taken memory that is promised to this lease of this user's. An empty text takes that back.
    pub fn leave_blame(&self, id: &LeaseId, text: &str) -> Result<()> {
        let path = self.own_folder(id)?.join(BLAME);
        files::replace(&path, text.as_bytes(), Durability::Volatile, PUBLIC_FILE)
            .map_err(|error| self.failure("write", &error))
    }

    /// For a waiter that has failed to start. The directory itself stays, or another user could take its name.
    pub fn empty_folder(&self, id: &LeaseId) {
        let folder = self.folder(id);
        if !self.owns_folder(&folder) {
            return;
        }
        for entry in files::list(&folder) {
            let path = entry.path();
            let removed = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
            removed.or_log(format_args!("remove {}", path.display()));
        }
    }

    /// Whether a lease's files might not fit.
    pub fn is_short_of_space(&self) -> bool {
        const AMPLE_FOR_A_LEASE: u64 = 128 << 10;
        files::has_less_room_than(&self.dir, AMPLE_FOR_A_LEASE)
    }
}

fn write(path: &Path, folder: &Folder) -> io::Result<()> {
    let mut writer = Writer::open(path, folder.label.as_deref())?;
    for (name, content) in folder.files() {
        writer.add(name, content)?;
    }
    Ok(())
}

struct Writer<'a> {
    path: &'a Path,
    /// Files are made through this, so that they land in the directory whose owner was checked.
    directory: OwnedFd,
    label: Option<&'a str>,
    subdirectories: Vec<&'a str>,
    first_mount_point: Option<&'a str>,
}

impl<'a> Writer<'a> {
    fn open(path: &'a Path, label: Option<&'a str>) -> io::Result<Self> {
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let directory = open(path, flags, Mode::empty())?;
        // If the lease was swept meanwhile, another user could have taken its directory's name.
        if fstat(&directory)?.st_uid != geteuid().as_raw() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let writer = Self {
            path,
            directory,
            label,
            subdirectories: Vec::new(),
            first_mount_point: None,
        };
        writer.set_label("")?;
        Ok(writer)
    }

    fn add(&mut self, name: &'a str, content: &Content) -> io::Result<()> {
        if let Some((parent, _)) = name.rsplit_once('/') {
            self.make_subdirectory(parent, PUBLIC_FOLDER)?;
        }
        match content {
            Content::Bytes(bytes) => self.create(name)?.write_all(bytes)?,
            Content::Writable(size) => {
                let mut file = self.create(name)?;
                // The zeros are written, so that a later write needs no free space.
                file.write_all(&vec![0; *size])?;
                file.set_permissions(Permissions::from_mode(WRITABLE_BY_ALL))?;
            }
            Content::MountPoint => self.add_mount_point(name)?,
            Content::Link(target) => symlinkat(target, &self.directory, name)?,
            Content::Folder => self.make_subdirectory(name, PUBLIC_FOLDER)?,
            Content::PrivateFolder => self.make_subdirectory(name, PRIVATE_FOLDER)?,
        }
        self.set_label(name)
    }

    fn make_subdirectory(&mut self, name: &'a str, mode: u32) -> io::Result<()> {
        if self.subdirectories.contains(&name) {
            return Ok(());
        }
        mkdirat(&self.directory, name, Mode::from_bits_truncate(mode))?;
        self.subdirectories.push(name);
        self.set_label(name)
    }

    fn create(&self, name: &str) -> io::Result<File> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mode = Mode::from_bits_truncate(PUBLIC_FILE);
        Ok(openat(&self.directory, name, flags, mode)?.into())
    }

    /// The mount points are all names of one empty file, which saves an inode for each library.
    fn add_mount_point(&mut self, name: &'a str) -> io::Result<()> {
        if let Some(first) = self.first_mount_point {
            return Ok(linkat(
                &self.directory,
                first,
                &self.directory,
                name,
                AtFlags::empty(),
            )?);
        }
        self.create(name)?;
        self.first_mount_point = Some(name);
        Ok(())
    }

    fn set_label(&self, name: &str) -> io::Result<()> {
        let Some(label) = self.label else {
            return Ok(());
        };
        let path = self.path.join(name);
        match lsetxattr(
            path,
            "security.selinux",
            label.as_bytes(),
            XattrFlags::empty(),
        ) {
            // A file system that has no labels does not check them either.
            Ok(()) | Err(rustix::io::Errno::NOTSUP) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }
}
