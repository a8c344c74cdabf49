//! Names this build, and builds the capping libraries.

#[path = "hooks/cap/build.rs"]
mod cap;

use std::path::Path;
use std::process::Command;

fn main() -> std::io::Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    match commit() {
        Some(commit) => println!("cargo::rustc-env=TFGPU_VERSION={version} ({commit})"),
        None => println!("cargo::rustc-env=TFGPU_VERSION={version}"),
    }
    cap::build()
}

/// `None` unless the source is a checkout. A repository that merely surrounds it is some other project's.
fn commit() -> Option<String> {
    if !Path::new(".git").exists() {
        return None;
    }
    // Either file changes when the commit does. Naming a missing one would make every build start afresh.
    for name in ["HEAD", "logs/HEAD"] {
        let path = git(&["rev-parse", "--git-path", name])?;
        if Path::new(&path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    git(&["rev-parse", "--short", "HEAD"])
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    if !output.status.success() {
        return None;
    }
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
