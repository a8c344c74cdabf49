//! The deb and the rpm, which are built once for all the tests that need them.

use super::engines::is_isolated;
use super::{Run, repo, tool};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages")
}

/// A test calls this before `isolated`, inside which there is no network.
pub fn build() {
    static BUILT: OnceLock<()> = OnceLock::new();
    if is_isolated() {
        return;
    }
    BUILT.get_or_init(|| {
        drop(fs::remove_dir_all(folder()));
        let path = format!(
            "{}:{}",
            tool("cargo-deb/bin").display(),
            env::var("PATH").unwrap()
        );
        Command::new(repo("packaging/build"))
            .arg(folder())
            .env("PATH", path)
            .ok();
    });
}

pub fn package(extension: &str) -> PathBuf {
    let mut files = fs::read_dir(folder())
        .unwrap()
        .map(|file| file.unwrap().path());
    files
        .find(|path| path.extension().unwrap() == extension)
        .unwrap()
}
