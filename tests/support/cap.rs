//! Hosts on which the capping library is on, and CUDA programs to run there.

use super::driver::{compile, stand_in};
use super::selftest::selftest;
use super::{Host, MIB, Run, tool};
use std::path::PathBuf;
use std::process::Command;

/// What the stand-in's context takes.
pub const CONTEXT_MIB: u64 = 530;

/// The most that all processes together have had on the first GPU.
pub fn peak_mib(host: &Host) -> u64 {
    let table = std::fs::read(host.nvml_folder.join("cuda.use")).unwrap();
    u64::from_ne_bytes(*table.first_chunk().unwrap()) / MIB
}

/// A host that uses the library with no proof.
pub fn capping_host(gpus: u32) -> Host {
    let host = Host::with_cuda(gpus);
    host.configure("enforce = 'library'");
    host
}

/// `tfgpu run`, on a host whose loader knows where the driver is.
pub fn job(host: &Host, flags: &str) -> Command {
    let mut command = host.tfgpu(&format!("run {flags} --"));
    command.env("LD_LIBRARY_PATH", &host.nvml_folder);
    command
}

/// The program of `tests/cuda/client.c`.
pub fn client() -> PathBuf {
    compile("cuda/client.c", "")
}

/// A job that runs the client with these steps.
pub fn client_job(host: &Host, flags: &str, steps: &str) -> Command {
    let mut command = job(host, flags);
    command.arg(client()).words(steps);
    command
}

/// NVIDIA's own libcudart, of CUDA 12 or 13.
pub fn real_runtime(release: u32) -> PathBuf {
    let package = if release == 12 {
        "cuda_runtime"
    } else {
        "cu13"
    };
    tool(&format!(
        "cuda{release}/lib/python3.12/site-packages/nvidia/{package}/lib/libcudart.so.{release}"
    ))
}

/// `selftest --save`, with a CUDA runtime that runs on the stand-in.
pub fn saving_selftest(host: &Host) -> Command {
    let mut command = selftest(host);
    command
        .words("--save --cuda-runtime")
        .arg(stand_in("cudart.c", "libcudart.so.12"));
    command
}
