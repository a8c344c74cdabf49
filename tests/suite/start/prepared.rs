//! The driver as one directory, which is made once for each version.

use crate::support::driver::{VERSION, library};
use crate::support::engines::*;
use crate::support::*;
use std::fs;
use std::path::PathBuf;

const LIB: &str = "/run/tfgpu/lib";

fn mounted_directory(host: &Host) -> PathBuf {
    source_of(&host.grant("memory=1GiB"), LIB)
        .unwrap()
        .to_owned()
}

fn directories(host: &Host) -> Vec<PathBuf> {
    let entries = fs::read_dir(host.path("data/drivers")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn starts_at_once_share_one_directory() {
    let host = Host::new(1);
    let request = spec("podman-5", "memory=1GiB").to_string();
    let starts = [(); 8].map(|()| host.tfgpu("hook precreate").start(&request));
    for edited in starts.map(|start| json(&start.finish().ok())) {
        assert_eq!(directories(&host), [source_of(&edited, LIB).unwrap()]);
    }
}

#[test]
fn an_upgrade_of_the_driver_is_followed_and_the_old_directory_removed() {
    let mut host = Host::new(1);
    let before = mounted_directory(&host);
    host.upgrade_driver("590.1");
    let after = mounted_directory(&host);
    assert_ne!(after, before);
    assert_eq!(directories(&host), [after]);
}

#[test]
fn a_reinstalled_library_is_followed_and_running_containers_keep_theirs() {
    let host = Host::new(1);
    let before = mounted_directory(&host);
    let path = host.nvml_folder.join(format!("libnvcuvid.so.{VERSION}"));
    fs::remove_file(&path).unwrap();
    fs::copy(library("libnvcuvid.so.1", "patched"), &path).unwrap();
    let after = mounted_directory(&host);
    assert!(fs::read(after.join("libnvcuvid.so")).unwrap() == fs::read(path).unwrap());

    host.tfgpu("prepare").ok();
    assert!(before.join("libcuda.so.1").exists());
    fs::remove_dir_all(host.path("state")).unwrap();
    assert_has(&host.tfgpu("prepare").ok(), after.to_str().unwrap());
    assert_eq!(directories(&host), [after]);
}

#[test]
fn where_no_directory_can_be_made_each_file_is_mounted() {
    let host = Host::new(1);
    write(host.path("data/drivers"), "in the way");
    let edited = host.grant("count=1");
    assert_eq!(source_of(&edited, LIB), None);
    assert!(source_of(&edited, "/run/tfgpu/lib/libnvcuvid.so.1").is_some());
    assert_has(&host.tfgpu("prepare").ok(), "file by file");
}

#[test]
#[ignore = "needs root and Podman"]
fn a_rootless_container_uses_roots_directory_once_there_is_one() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        let podman = Podman::of_user(4, "crun", Some("ann"));
        let script = format!("load libnvcuvid.so; grep -c ' {LIB}' /proc/mounts");
        let said = || podman.shell("--annotation tfgpu.count=1", &script).ok();
        assert_eq!(said(), "libnvcuvid.so host\n21\n");
        host.tfgpu("prepare").ok();
        assert_eq!(said(), "libnvcuvid.so host\n1\n");
    });
}

#[test]
#[ignore = "needs root"]
fn uninstall_removes_the_directory() {
    isolated(|| {
        let host = Host::installed(1);
        host.tfgpu("prepare").ok();
        host.tfgpu("uninstall").ok();
        assert_eq!(directories(&host), [] as [PathBuf; 0]);
    });
}
