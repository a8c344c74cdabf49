//! containerd's files, read as containerd reads them.

use crate::engines::{RUNTIME_NAME, Root, toml};
use crate::error::Result;
use std::path::Path;
use toml_edit::{DocumentMut, Item, Table};

pub const DEFAULT_RUNTIME: &str = "default_runtime_name";

pub struct File {
    pub path: String,
    pub document: DocumentMut,
    pub version: i64,
}

impl File {
    /// `assumed` is the file's version if it gives none.
    fn read(root: &Root, path: &str, assumed: i64) -> Result<Self> {
        let document = root.toml(path)?;
        let version = document
            .get("version")
            .map_or(Some(assumed), Item::as_integer);
        let version =
            version.ok_or_else(|| root.unusable(path, "version is not a whole number"))?;
        Ok(Self {
            path: path.to_owned(),
            version,
            document,
        })
    }

    pub fn main(root: &Root, path: &str) -> Result<Self> {
        Self::read(root, path, 1)
    }

    fn plugin(&self) -> &'static str {
        match self.version {
            ..=1 => "cri",
            2 => "io.containerd.grpc.v1.cri",
            _ => "io.containerd.cri.v1.runtime",
        }
    }

    /// Puts `plugins.CRI_PLUGIN.containerd` before `setting`.
    pub fn path_of<'a>(&self, setting: &[&'a str]) -> Vec<&'a str> {
        [&["plugins", self.plugin(), "containerd"], setting].concat()
    }

    pub fn get(&self, setting: &[&str]) -> Option<&Item> {
        toml::lookup(&self.document, &self.path_of(setting))
    }

    /// Returns whether the file had tfgpu's runtime.
    pub fn remove_own_runtime(&mut self) -> bool {
        let path = self.path_of(&["runtimes"]);
        let runtimes = toml::existing_table(&mut self.document, &path);
        runtimes.is_some_and(|table| table.remove(RUNTIME_NAME).is_some())
    }

    pub fn has_cri_off(&self) -> bool {
        let disabled = toml::strings(self.document.get("disabled_plugins"));
        disabled
            .iter()
            .any(|name| name == "cri" || name.ends_with(".cri"))
    }

    /// The patterns for the files that this one imports, as absolute paths.
    pub fn import_patterns(&self) -> Vec<String> {
        let folder = Path::new(&self.path).parent().unwrap_or("/".as_ref());
        let patterns = toml::strings(self.document.get("imports"));
        let absolute = |pattern| folder.join(pattern).display().to_string();
        patterns.iter().map(absolute).collect()
    }

    /// The imported files, in the order that containerd reads them.
    pub fn imports(&self, root: &Root) -> Vec<String> {
        let patterns = self.import_patterns();
        let files = patterns.iter().flat_map(|pattern| expand(root, pattern));
        files.filter(|file| *file != self.path).collect()
    }
}

/// A pattern is taken to have at most one `*`, which is in the file's name.
fn expand(root: &Root, pattern: &str) -> Vec<String> {
    let Some((start, end)) = pattern.split_once('*') else {
        return vec![pattern.to_owned()];
    };
    let (folder, _) = start.rsplit_once('/').unwrap_or_default();
    let mut files = root.list(folder, end);
    files.retain(|file| file.starts_with(start));
    files
}

/// The main file, and those that it imports.
pub struct Settings {
    pub main: File,
    imports: Vec<File>,
    is_containerd_2: bool,
}

impl Settings {
    /// `major` is the program's version, where that is known.
    pub fn read(root: &Root, path: &str, major: Option<u32>) -> Result<Self> {
        let main = File::main(root, path)?;
        let mut imports = Vec::new();
        for import in main.imports(root) {
            imports.push(File::read(root, &import, main.version)?);
        }
        // Only containerd 2 reads a file of version 3.
        let has_new_file = imports.iter().chain([&main]).any(|file| file.version >= 3);
        Ok(Self {
            is_containerd_2: major.map_or(has_new_file, |major| major >= 2),
            main,
            imports,
        })
    }

    /// In containerd 1, an import that has the plugin's table replaces all of that table.
    pub fn replacement(&self) -> Option<&File> {
        if self.is_containerd_2 {
            return None;
        }
        self.imports
            .iter()
            .rfind(|file| toml::lookup(&file.document, &["plugins", file.plugin()]).is_some())
    }

    /// The runtimes that containerd will have.
    pub fn runtimes(&self) -> Runtimes {
        let files: Vec<&File> = match self.replacement() {
            Some(import) => vec![import],
            None => [&self.main].into_iter().chain(&self.imports).collect(),
        };
        let mut merged = Table::new();
        for table in files
            .iter()
            .filter_map(|file| file.get(&[])?.as_table_like())
        {
            toml::merge(&mut merged, table);
        }
        Runtimes(merged)
    }

    /// The runtimes once `lines` have taken the place of tfgpu's runtime in the main file.
    pub fn runtimes_with(mut self, lines: &DocumentMut) -> Runtimes {
        self.main.remove_own_runtime();
        toml::merge(self.main.document.as_table_mut(), lines.as_table());
        self.runtimes()
    }
}

/// The CRI plugin's `containerd` table.
pub struct Runtimes(Table);

impl Runtimes {
    pub fn default_name(&self) -> String {
        toml::string(self.0.get(DEFAULT_RUNTIME)).unwrap_or("runc".into())
    }

    pub fn get(&self, name: &str) -> Option<Table> {
        toml::to_table(self.0.get("runtimes")?.get(name))
    }

    pub fn names(&self) -> Vec<String> {
        let runtimes = toml::to_table(self.0.get("runtimes")).unwrap_or_default();
        runtimes.iter().map(|(name, _)| name.to_owned()).collect()
    }

    pub fn own(&self) -> Option<Table> {
        self.get(RUNTIME_NAME)
    }
}
