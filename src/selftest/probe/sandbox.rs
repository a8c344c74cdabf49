//! A minimal container for the self-test's probe, with only what an edited spec gives it.

use crate::error::{Context, Error, Result};
use crate::host::{files, namespace, programs};
use crate::selftest::protocol::{COMMAND, IMAGE, Sight};
use crate::workload::oci::Spec;
use procfs::process::{MMapPath, Process};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

const GLIBC: [&str; 6] = [
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "librt.so.1",
    "libgcc_s.so.1",
];
/// What a runtime gives every container.
const FROM_HOST: [&str; 5] = ["/proc", "/sys", "/dev/null", "/dev/zero", "/dev/urandom"];

/// Becomes the kernel probe, in a root beside `spec` that has only its mounts. Returns only if it cannot.
pub fn enter(spec: &Path) -> std::result::Result<Sight, String> {
    if let Err(why) = namespace::enter_private_mounts() {
        return Ok(Sight::NoNamespace(why.to_string()));
    }
    let root = spec.with_file_name("rootfs");
    let spec = Spec::parse(&fs::read(spec).map_err(|error| error.to_string())?)
        .map_err(|error| error.to_string())?;
    build_root(&root, &spec).map_err(|error| error.to_string())?;

    let env = spec
        .items("/process/env")
        .iter()
        .filter_map(|entry| entry.as_str()?.split_once('='));
    let mut command = Command::new(format!("{IMAGE}/ld.so"));
    command
        .args([&format!("{IMAGE}/tfgpu"), COMMAND, "kernel"])
        .env_clear()
        .envs(env);
    Err(format!(
        "cannot run the probe in the container: {}",
        command.exec()
    ))
}

fn build_root(root: &Path, spec: &Spec) -> Result<()> {
    let mut mounts = image()?;
    mounts.extend(FROM_HOST.map(|path| (PathBuf::from(path), path.to_owned())));
    for mount in spec.items("/mounts") {
        if let (Some(source), Some(destination)) =
            (mount["source"].as_str(), mount["destination"].as_str())
        {
            mounts.push((source.into(), destination.into()));
        }
    }

    let doing = &format!("make a root in {}", root.display());
    for folder in ["/", "/tmp", "/dev/shm"] {
        let folder = files::under(root, folder);
        fs::create_dir_all(&folder)
            .and_then(|()| namespace::mount_tmpfs(&folder))
            .context(doing)?;
    }
    for (source, destination) in mounts {
        mount(&source, &files::under(root, destination))
            .context(format!("mount {}", source.display()))?;
    }
    // As root, CUDA would make any node that is missing, and the test could not fail.
    namespace::seal(root).context(doing)?;
    std::os::unix::fs::chroot(root)
        .and_then(|()| std::env::set_current_dir("/"))
        .context(doing)
}

fn mount(source: &Path, point: &Path) -> io::Result<()> {
    if source.is_dir() {
        fs::create_dir_all(point)?;
    } else if !point.exists() {
        fs::create_dir_all(point.parent().unwrap_or(point))?;
        fs::write(point, "")?;
    }
    namespace::bind(source, point)
}

/// This program and the glibc that it runs on, each with its path in the container.
fn image() -> Result<Vec<(PathBuf, String)>> {
    let libc = mapped_file(&["libc.so", "libc-2"])?;
    let mut files = vec![
        (programs::own_path()?, "tfgpu"),
        (mapped_file(&["ld-"])?, "ld.so"),
    ];
    files.extend(GLIBC.map(|name| (libc.with_file_name(name), name)));
    files.retain(|(source, _)| source.exists());
    Ok(files
        .into_iter()
        .map(|(source, name)| (source, format!("{IMAGE}/{name}")))
        .collect())
}

/// A file that this process has loaded, and whose name has one of these starts.
fn mapped_file(starts: &[&str]) -> Result<PathBuf> {
    let maps = Process::myself()
        .and_then(|me| me.maps())
        .context("read /proc/self/maps")?;
    for map in maps {
        let MMapPath::Path(path) = map.pathname else {
            continue;
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if starts.iter().any(|start| name.starts_with(start)) {
            return Ok(path);
        }
    }
    Err(Error::host("cannot find glibc in /proc/self/maps"))
}
