//! Each engine's settings: where they are, and how they read with and without tfgpu.

pub mod names;
pub mod run_command;
pub mod runc;

pub mod containerd;
pub mod cri_o;
pub mod docker;
pub mod podman;

use crate::error::{Context, Error, Result};
use crate::host::files::{read_at_most, under};
use crate::host::programs::is_program;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use toml_edit::DocumentMut;

/// The runtime's name in every engine.
pub const NAME: &str = "tfgpu";
/// Where a package puts the programs, and where the files in `hooks/` and `packaging/` expect them.
pub const PACKAGED: &str = "/usr/bin";
pub const SHARED_HOOKS: &str = "/usr/share/containers/oci/hooks.d";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    Podman,
    Docker,
    #[value(name = "cri-o", alias = "crio")]
    CriO,
    Containerd,
}

/// A host's files, which may be under a prefix. Paths given to it are as the host sees them.
pub struct Root(PathBuf);

impl Root {
    pub fn at(folder: &Path) -> Result<Self> {
        let found = folder.canonicalize().ok().filter(|root| root.is_dir());
        found.map(Self).ok_or_else(|| {
            Error::request(format!(
                "--root {} is not a folder: name one that exists",
                folder.display()
            ))
        })
    }

    pub fn is_live(&self) -> bool {
        self.0 == Path::new("/")
    }

    /// Links are followed as the host itself would follow them, so that none leads out of the prefix.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        if self.is_live() {
            path.as_ref().into()
        } else {
            under(&self.0, self.follow("/".into(), path.as_ref(), &mut 40))
        }
    }

    fn follow(&self, mut at: PathBuf, path: &Path, links_left: &mut u8) -> PathBuf {
        for part in path.components() {
            if part == Component::ParentDir {
                at.pop();
                continue;
            }
            at.push(part);
            if let Some(target) = under(&self.0, &at)
                .read_link()
                .ok()
                .filter(|_| *links_left > 0)
            {
                *links_left -= 1;
                at.pop();
                at = self.follow(at, &target, links_left);
            }
        }
        at
    }

    /// `None` if there is no such file.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        let path = self.path(path);
        let doing = &format!("read {}", path.display());
        match read_at_most(&path, 16 << 20) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => String::from_utf8(bytes.context(doing)?)
                .map(Some)
                .context(doing),
        }
    }

    /// The files of a folder, in the order that engines read them.
    pub fn list(&self, folder: &str, suffix: &str) -> Vec<String> {
        let listing = std::fs::read_dir(self.path(folder))
            .into_iter()
            .flatten()
            .flatten();
        let names = listing
            .filter(|file| !file.path().is_dir())
            .filter_map(|file| file.file_name().into_string().ok());
        let mut paths: Vec<String> = names
            .filter(|name| name.ends_with(suffix))
            .map(|name| format!("{folder}/{name}"))
            .collect();
        paths.sort();
        paths
    }

    pub fn program(&self, name: &str) -> Option<PathBuf> {
        crate::host::programs::SYSTEM_PATH
            .split(':')
            .map(|folder| self.path(Path::new(folder).join(name)))
            .find(|path| is_program(path))
    }

    pub fn toml(&self, path: &str) -> Result<DocumentMut> {
        parse_toml(&self.read(path)?.unwrap_or_default()).map_err(|why| self.unusable(path, &why))
    }

    pub fn unusable(&self, path: &str, why: &str) -> Error {
        Error::host(format!(
            "{} cannot be used ({why}): mend it, and run this again",
            self.path(path).display()
        ))
    }
}

fn parse_toml(text: &str) -> std::result::Result<DocumentMut, String> {
    text.parse().map_err(|error: toml_edit::TomlError| {
        let line = crate::text::line_at(text, error.span().map_or(0, |span| span.start));
        format!("line {line}: {}", error.message().trim())
    })
}

/// One of our own files, naming the programs in `folder`.
pub fn relocated(text: &str, folder: &str) -> String {
    text.replace(&format!("{PACKAGED}/tfgpu"), &format!("{folder}/tfgpu"))
}

impl Engine {
    pub const ALL: [Self; 4] = [Self::Podman, Self::Docker, Self::CriO, Self::Containerd];

    pub fn name(self) -> &'static str {
        ["podman", "docker", "cri-o", "containerd"][self as usize]
    }

    pub fn program(self) -> &'static str {
        ["podman", "dockerd", "crio", "containerd"][self as usize]
    }

    /// The file that wires it.
    pub fn file(self) -> &'static str {
        [podman::FILE, docker::FILE, cri_o::FILE, containerd::FILE][self as usize]
    }

    /// What makes it read that file.
    pub fn restart(self) -> Option<&'static str> {
        [
            None,
            Some("systemctl reload docker"),
            Some("systemctl restart crio"),
            Some("systemctl restart containerd"),
        ][self as usize]
    }

    pub fn is_found(self, root: &Root) -> bool {
        // Docker's own containerd runs no pods.
        (root.program(self.program()).is_some() || root.path(self.file()).exists())
            && (self != Self::Containerd || !containerd::has_cri_off(root))
    }

    /// Its file, wired to the programs in `folder`.
    pub fn wired(self, root: &Root, current: &str, folder: &str) -> Result<String> {
        let runtime = format!("{folder}/tfgpu-runtime");
        match self {
            Self::Podman => podman::wired(root),
            Self::CriO => cri_o::wired(root, current, folder),
            Self::Docker => {
                docker::wired(current, &runtime).map_err(|why| root.unusable(self.file(), &why))
            }
            Self::Containerd => containerd::wired(current, &containerd::imports(root)?, &runtime)
                .map_err(|why| root.unusable(self.file(), &why)),
        }
    }

    /// Its file without tfgpu, or `None` if all of it is ours.
    pub fn unwired(self, root: &Root, current: &str) -> Result<Option<String>> {
        let edited = match self {
            Self::Podman => return Ok(None),
            Self::CriO => return cri_o::unwired(root),
            _ if !current.contains(NAME) => Ok(current.to_owned()),
            Self::Docker => docker::unwired(current),
            Self::Containerd => containerd::unwired(current),
        };
        edited
            .map(Some)
            .map_err(|why| root.unusable(self.file(), &why))
    }

    /// The program of ours that its settings have it run, however they came to.
    pub fn wiring(self, root: &Root) -> Result<Option<String>> {
        match self {
            Self::Podman => podman::wiring(root),
            Self::Docker => docker::wiring(root),
            Self::CriO => cri_o::wiring(root),
            Self::Containerd => containerd::wiring(root),
        }
    }
}

/// The item at `path` in a TOML document.
fn lookup<'a>(document: &'a DocumentMut, path: &[&str]) -> Option<&'a toml_edit::Item> {
    path.iter()
        .try_fold(document.as_item(), |item, key| item.get(key))
}

fn strings(item: Option<&toml_edit::Item>) -> impl Iterator<Item = &str> {
    item.and_then(|item| item.as_array())
        .into_iter()
        .flatten()
        .filter_map(|value| value.as_str())
}
