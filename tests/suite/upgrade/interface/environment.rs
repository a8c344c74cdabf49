//! The variables and paths that a workload finds.

use super::{Names, assert_none_is_lost};
use crate::support::engines::isolated;
use crate::support::*;
use crate::upgrade::wired_podman;

/// The names in the output of `env`.
fn variables(env: &str) -> Names {
    env.lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, _)| name.to_owned())
        .collect()
}

const QUARTER: &str = "--annotation tfgpu.fraction=0.25";

#[test]
#[ignore = "needs root, Podman and the released programs"]
fn every_variable_of_a_container_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1);
        let podman = wired_podman(&host);
        assert_none_is_lost(&["TFGPU_FRACTION"], || {
            variables(&podman.shell(QUARTER, "env").ok())
        });
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_variable_of_a_job_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1);
        assert_none_is_lost(&["TFGPU_FRACTION"], || {
            variables(&host.tfgpu("run --fraction 0.25 env").ok())
        });
    });
}

#[test]
#[ignore = "needs root, Podman and the released programs"]
fn every_path_in_a_container_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1);
        let podman = wired_podman(&host);
        // The loader's own package is no part of the interface.
        let script = "find /run/tfgpu /usr /dev/nvidia* -name _tfgpu -prune -o -print";
        assert_none_is_lost(&["/run/tfgpu/lib/libcuda.so"], || {
            podman
                .shell(QUARTER, script)
                .ok()
                .lines()
                .map(str::to_owned)
                .collect()
        });
    });
}
