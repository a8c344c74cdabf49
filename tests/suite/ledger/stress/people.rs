//! Whom a worker runs its jobs as.

use crate::support::engines::{add_user, as_user};
use crate::support::*;
use nix::unistd::User;
use std::path::PathBuf;
use std::process::Command;

/// Every other person may change to this group.
pub const SECOND_GROUP: &str = "video";

pub enum Person {
    /// Whoever runs the tests.
    Tester,
    Other(User),
}

impl Person {
    pub fn add(name: &str) -> Self {
        let user = add_user(name);
        command(&format!("usermod -aG {SECOND_GROUP} {name}")).ok();
        Self::Other(user)
    }

    pub fn tfgpu(&self, host: &Host, words: &str) -> Command {
        let Self::Other(user) = self else {
            return host.tfgpu(words);
        };
        let mut command = as_user(user, "tfgpu");
        command.words(words);
        command
    }

    pub fn job_folder(&self, host: &Host, id: &str) -> PathBuf {
        let state = match self {
            Self::Tester => host.path("home-state"),
            Self::Other(user) => user.dir.join(".local/state"),
        };
        state.join("tfgpu/jobs").join(id)
    }
}
