//! The config file that a command was given. Only the commands that need the file read it.

use crate::error::Result;
use crate::host::config::{self, Config};
use crate::host::logging;
use std::path::{Path, PathBuf};

/// `None` is the default file.
pub struct ConfigFile(Option<PathBuf>);

impl ConfigFile {
    /// The file that `--config` names, or else the one that the env names.
    pub fn new(flag: Option<PathBuf>) -> Self {
        Self(flag.or_else(config::path_from_env))
    }

    pub fn named(&self) -> Option<&Path> {
        self.0.as_deref()
    }

    pub fn load(&self) -> Result<Config> {
        Config::load(self.named()).inspect(start_debug_log)
    }

    /// For a command that must work even if the file is broken.
    pub fn salvage(&self) -> Config {
        let config = Config::salvage(self.named());
        start_debug_log(&config);
        config
    }
}

fn start_debug_log(config: &Config) {
    logging::debug_to_syslog(config.debug_socket());
}
