//! The files that go into a lease's directory.

use serde::Serialize;
use std::borrow::Cow;
use std::path::PathBuf;

#[derive(Clone, Debug)]
pub enum Content {
    Bytes(Cow<'static, [u8]>),
    /// A file of this many zeros, which any user of the workload may write.
    Writable(usize),
    /// An empty file that something is mounted on.
    MountPoint,
    /// A symbolic link to this target.
    Link(PathBuf),
    /// An empty directory.
    Folder,
    /// A directory that only the lease's owner can enter.
    PrivateFolder,
}

#[derive(Clone, Debug, Default)]
pub struct Folder {
    /// Where the directory is on the host, for a container that mounts some of its files elsewhere.
    pub(super) path: PathBuf,
    files: Vec<(String, Content)>,
    /// The SELinux label that lets the container read the files.
    pub label: Option<String>,
}

impl Folder {
    /// `name` is a relative path. A subdirectory is made along with its first file, so `a/b/c` must
    /// be added after a file in `a`.
    pub fn add(&mut self, name: impl Into<String>, content: Content) {
        self.files.push((name.into(), content));
    }

    pub fn add_file(&mut self, name: impl Into<String>, bytes: impl Into<Cow<'static, [u8]>>) {
        self.add(name, Content::Bytes(bytes.into()));
    }

    pub fn add_json(&mut self, name: impl Into<String>, value: &impl Serialize) {
        // Only a map whose keys are not text can fail to serialize, and no value here has one.
        self.add_file(name, serde_json::to_vec(value).unwrap_or_default());
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &Content)> {
        self.files
            .iter()
            .map(|(name, content)| (name.as_str(), content))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_keep_the_order_in_which_their_directories_must_be_made() {
        let mut folder = Folder::default();
        folder.add_json("b/first", &[1, 2]);
        folder.add("b/a/second", Content::MountPoint);
        let files: Vec<_> = folder.files().collect();
        assert!(matches!(files[0], ("b/first", Content::Bytes(json)) if **json == *b"[1,2]"));
        assert!(matches!(files[1], ("b/a/second", Content::MountPoint)));
    }
}
