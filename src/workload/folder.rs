//! The files in a lease's folder.

use crate::host::files::unmasked;
use rustix::fs::{self, AtFlags, Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use std::io::{self, Write};
use std::{borrow::Cow, fs::File, path::Path};

#[derive(Clone, Debug)]
pub enum Content {
    Bytes(Cow<'static, [u8]>),
    MountPoint,
    Link(&'static str),
}

/// Names are relative paths. A folder is made with its first file, which must follow its parent's.
#[derive(Clone, Debug, Default)]
pub struct Folder(Vec<(String, Content)>);

impl Folder {
    pub fn add(&mut self, name: impl Into<String>, content: Content) {
        self.0.push((name.into(), content));
    }

    /// Fills `path`, which is empty and ours, for any user of a container with this SELinux label.
    pub fn write(&self, path: &Path, label: Option<&str>) -> io::Result<()> {
        let folder = fs::open(
            path,
            OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        // Were ours swept meanwhile, another user could have taken its name.
        if fs::fstat(&folder)?.st_uid != nix::unistd::geteuid().as_raw() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let relabel = |name: &str| match label {
            Some(label) => match fs::lsetxattr(
                path.join(name),
                "security.selinux",
                label.as_bytes(),
                XattrFlags::empty(),
            ) {
                Err(Errno::NOTSUP) => Ok(()),
                other => other,
            },
            None => Ok(()),
        };
        relabel("")?;
        let (mut made, mut empty) = (Vec::new(), None);
        unmasked(|| {
            for (name, content) in &self.0 {
                if let Some((parent, _)) = name
                    .rsplit_once('/')
                    .filter(|(parent, _)| !made.contains(parent))
                {
                    fs::mkdirat(&folder, parent, Mode::from_raw_mode(0o755))?;
                    relabel(parent)?;
                    made.push(parent);
                }
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let create =
                    || fs::openat(&folder, name, flags, Mode::from_raw_mode(0o644)).map(File::from);
                match content {
                    Content::Bytes(bytes) => create()?.write_all(bytes)?,
                    // One empty file under many names is much cheaper than many.
                    Content::MountPoint => match empty {
                        Some(first) => fs::linkat(&folder, first, &folder, name, AtFlags::empty())?,
                        None => empty = create().map(|_| Some(name))?,
                    },
                    Content::Link(target) => fs::symlinkat(*target, &folder, name)?,
                }
                relabel(name)?;
            }
            Ok(())
        })
    }
}
