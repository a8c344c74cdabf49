//! The one look that tfgpu takes into an image: where a link leads that it is about to mount on.
//!
//! No file is opened for reading, and the kernel keeps each lookup inside the image.

use super::logging::OrLog;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat, openat2, readlinkat};
use rustix::io::Errno;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

const MAX_LINKS: usize = 8;
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct Image(OwnedFd);

impl Image {
    pub fn at(root: &Path) -> Option<Self> {
        let root = openat(CWD, root, PATH_ONLY | OFlags::DIRECTORY, Mode::empty());
        root.or_log("find the container's root").map(Self)
    }

    /// The missing file that `path` leads to, if it is a dangling link. runc mounts there by itself,
    /// but crun fails. Before Linux 5.6 the answer is always `None`.
    pub fn dangling_target(&self, path: &Path) -> Option<PathBuf> {
        let mut target = self.link_target(path)?;
        if self.find(path, OFlags::empty()).err() != Some(Errno::NOENT) {
            return None;
        }
        for _ in 0..MAX_LINKS {
            match self.link_target(&target) {
                Some(next) => target = next,
                None => return Some(target),
            }
        }
        None
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        let link = self.find(path, OFlags::NOFOLLOW).ok()?;
        let target = readlinkat(link, "", Vec::new()).ok()?;
        Some(path.parent()?.join(target.to_str().ok()?))
    }

    fn find(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        openat2(&self.0, path, PATH_ONLY | flags, Mode::empty(), inside)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn links_are_followed_inside_the_image_only() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("file"), "").unwrap();
        for (link, target) in [
            ("alive", "/file"),
            ("relative", "gone"),
            ("chain", "/relative"),
            ("hosts", "/etc/passwd"),
            ("circle", "circle"),
        ] {
            symlink(target, root.path().join(link)).unwrap();
        }
        let image = Image::at(root.path()).unwrap();
        for (path, expected) in [
            ("/file", None),
            ("/absent", None),
            ("/alive", None),
            ("/circle", None),
            ("/relative", Some("/gone")),
            ("/chain", Some("/gone")),
            ("/hosts", Some("/etc/passwd")),
        ] {
            let found = image.dangling_target(path.as_ref());
            assert_eq!(found, expected.map(PathBuf::from), "{path}");
        }
    }
}
