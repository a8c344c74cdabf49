//! The files that Podman takes its settings from, in the order that it reads them.

use super::FILE;
use crate::engines::Root;
use crate::host::users::Identity;
use std::collections::BTreeMap;
use std::env;

const VENDORS: &str = "/usr/share/containers/containers";
const ADMINS: &str = "/etc/containers/containers";

/// Whose Podman reads the files.
pub struct Reader {
    /// `None` stands for any rootless user.
    uid: Option<u32>,
    /// The user's own settings, without `.conf`.
    own: Option<String>,
}

impl Reader {
    pub const ROOT: Self = Self {
        uid: Some(0),
        own: None,
    };
    /// A user who has no settings of their own.
    pub const ROOTLESS: Self = Self {
        uid: None,
        own: None,
    };

    fn this_user() -> Self {
        let home = env::var("HOME").map(|home| home + "/.config");
        let config = env::var("XDG_CONFIG_HOME").or(home).ok();
        Self {
            uid: Some(Identity::current().uid()),
            own: config.map(|config| format!("{config}/containers/containers")),
        }
    }

    /// tfgpu's own file is among them, even before it is written.
    pub fn files(&self, root: &Root) -> Vec<String> {
        if is_release_6(root) {
            return self.merged(root);
        }
        let mut files = vec![format!("{VENDORS}.conf"), format!("{ADMINS}.conf")];
        files.extend(drop_ins(root, &[format!("{ADMINS}.conf.d")]));
        if self.uid != Some(0)
            && let Some(own) = &self.own
        {
            files.push(format!("{own}.conf"));
            files.extend(root.list(&format!("{own}.conf.d"), ".conf"));
        }
        files
    }

    /// Podman 6 reads only the nearest main file, and then the drop-ins of every directory together.
    fn merged(&self, root: &Root) -> Vec<String> {
        let nearest_first = self.own.iter().map(String::as_str).chain([ADMINS, VENDORS]);
        let mut mains = nearest_first.map(|start| format!("{start}.conf"));
        let main = mains.find(|file| root.path(file).exists());

        let mut folders = Vec::new();
        for start in [VENDORS, ADMINS] {
            folders.push(format!("{start}.conf.d"));
            if self.uid == Some(0) {
                folders.push(format!("{start}.rootful.conf.d"));
                continue;
            }
            folders.push(format!("{start}.rootless.conf.d"));
            folders.extend(self.uid.map(|uid| format!("{start}.rootless.conf.d/{uid}")));
        }
        folders.extend(self.own.iter().map(|own| format!("{own}.conf.d")));
        main.into_iter().chain(drop_ins(root, &folders)).collect()
    }
}

/// Sorted by name. Of two files with one name, only that of the later directory counts.
fn drop_ins(root: &Root, folders: &[String]) -> Vec<String> {
    let mut by_name = BTreeMap::new();
    for folder in folders {
        let mut files = root.list(folder, ".conf");
        if FILE.starts_with(&format!("{folder}/")) {
            files.push(FILE.into());
        }
        for file in files {
            by_name.insert(file[folder.len()..].to_owned(), file);
        }
    }
    by_name.into_values().collect()
}

/// Under `--root` no program is run, so there the sign is a directory that only Podman 6 reads.
pub fn is_release_6(root: &Root) -> bool {
    if let Some(version) = root.version_of("podman") {
        return version >= vec![6];
    }
    let by_user = [VENDORS, ADMINS]
        .into_iter()
        .flat_map(|start| ["rootful", "rootless"].map(|kind| format!("{start}.{kind}.conf.d")));
    let mut folders = by_user.chain([format!("{VENDORS}.conf.d")]);
    folders.any(|folder| root.path(folder).exists())
}

/// The files of root's Podman, with any that only rootless users read.
pub fn of_the_host(root: &Root) -> Vec<String> {
    let mut files = Reader::ROOT.files(root);
    let mut rootless = Reader::ROOTLESS.files(root);
    rootless.retain(|file| !files.contains(file));
    files.extend(rootless);
    files
}

/// The files of this user's Podman, with the env that this process has.
pub fn of_this_user(root: &Root) -> Vec<String> {
    let mut files = match env::var("CONTAINERS_CONF") {
        Ok(only) => vec![only],
        Err(_) => Reader::this_user().files(root),
    };
    files.extend(env::var("CONTAINERS_CONF_OVERRIDE"));
    files
}
