//! The settings that the self-test runs under.

use crate::host::config::Config;
use crate::host::users::Identity;
use crate::model::rules::Enforce;
use std::path::{Path, PathBuf};

pub struct Setup<'a> {
    pub(super) config: Config,
    /// The probes read the config file too. `None` is the default file.
    pub(super) config_file: Option<&'a Path>,
}

impl<'a> Setup<'a> {
    pub fn new(mut config: Config, config_file: Option<&'a Path>) -> Self {
        config.admits_selftest = Identity::current().is_root();
        Self {
            config,
            config_file,
        }
    }

    /// For a probe that takes a lease by itself, before there is any proof.
    pub fn with_library(self, cap_dir: Option<PathBuf>) -> Config {
        Config {
            enforce: Enforce::Library,
            cap_dir,
            ..self.config
        }
    }

    /// The steps' leases are advisory, like a job's, even on a host that requires hard limits.
    pub(super) fn without_enforcement(&self) -> Config {
        Config {
            enforce: Enforce::Off,
            ..self.config.clone()
        }
    }
}
