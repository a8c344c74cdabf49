//! Lets a process that runs for hours follow changes to the config file.

use super::{Config, read};
use crate::host::logging::OrLog;
use std::mem;
use std::path::Path;

pub struct ConfigChanges<'a> {
    named: Option<&'a Path>,
    /// The content that was last acted on.
    seen: Option<String>,
    was_empty: bool,
}

impl<'a> ConfigChanges<'a> {
    pub fn of(named: Option<&'a Path>) -> Self {
        Self {
            named,
            seen: None,
            was_empty: false,
        }
    }

    /// The config, at the first call and whenever the file has changed. A broken file changes nothing.
    pub fn check(&mut self) -> Option<Config> {
        let content = read(self.named).or_log("read the config file again")?;
        // A file is empty for a moment while it is rewritten, and would then read as having no quotas.
        let was_empty = mem::replace(&mut self.was_empty, content.is_empty());
        if (content.is_empty() && !was_empty) || self.seen.as_ref() == Some(&content) {
            return None;
        }
        let content = self.seen.insert(content);
        Config::parse(self.named, content).or_log("apply the changed config file")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_and_valid_change_is_applied() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut changes = ConfigChanges::of(Some(file.path()));
        for (content, expected) in [
            ("keep_whole = 1", Some(1)),
            ("keep_whole = 1", None),
            ("keep_whole = ", None),
            ("", None),
            ("keep_whole = 2", Some(2)),
            ("", None),
            ("", Some(0)),
        ] {
            std::fs::write(&file, content).unwrap();
            let applied = changes.check().map(|config| config.keep_whole);
            assert_eq!(applied, expected, "{content}");
        }
    }
}
