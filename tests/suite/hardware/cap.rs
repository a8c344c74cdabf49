//! Real CUDA programs under the capping library, two at a time on one share.

use super::RealHost;
use crate::support::*;

const SHARE_MIB: u64 = 6144;
const FIRST_MIB: u64 = 1024;

/// `fill` is a command line for `tests/hardware/fill.py` or `fill.cu`. No framework is told its share, so
/// only the library can stop it.
fn assert_two_processes_share(host: &RealHost, fill: &str) {
    let beyond = 2 * SHARE_MIB;
    let said = host
        .tfgpu(&format!(
            "run --memory {SHARE_MIB}MiB --autoload false -- sh -c"
        ))
        .arg(format!(
            "env {fill} {FIRST_MIB} env {fill} {beyond} && env {fill} {beyond}"
        ))
        .ok();
    println!("{fill}\n{said}");
    let figures = said
        .lines()
        .filter_map(|line| line.strip_prefix("reached "));
    let figures: Vec<u64> = figures.map(|mib| mib.parse().unwrap()).collect();
    let [first, beside, alone] = figures[..] else {
        panic!("{said}");
    };
    assert_eq!(first, FIRST_MIB);
    assert!(beside > 0 && first + beside <= alone, "{said}");
    assert!((SHARE_MIB / 2..SHARE_MIB).contains(&alone), "{said}");
}

fn assert_holds_framework(framework: &str, env: &str) {
    let host = RealHost::with_settings("enforce = 'library'");
    let script = host.0.path().join("fill.py");
    write(&script, include_str!("../../hardware/fill.py"));
    write(
        script.with_file_name("allocate.py"),
        include_str!("../../../src/selftest/probe/allocate.py"),
    );
    assert_two_processes_share(
        &host,
        &format!("{env} python3 {} {framework}", script.display()),
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU, and root or user namespaces"]
fn the_self_tests_steps_pass() {
    let steps = RealHost::new().selftest("false");
    for name in [
        "cap-names",
        "cap-size",
        "cap-kinds",
        "cap-shared",
        "cap-resize",
        "cap-pidns",
        "cap-number",
        "cap-login",
    ] {
        assert_eq!(steps[name], "passed", "{name}");
    }
    assert_ne!(steps["cap-cudart"], "failed");
}

#[test]
#[ignore = "needs an NVIDIA GPU, and nvcc"]
fn nvcc_and_its_static_runtime() {
    let host = RealHost::with_settings("enforce = 'library'");
    let program = host.0.path().join("fill");
    write(
        program.with_extension("cu"),
        include_str!("../../hardware/fill.cu"),
    );
    command("nvcc -arch=all-major -cudart static -o")
        .arg(&program)
        .arg(program.with_extension("cu"))
        .ok();
    assert_two_processes_share(&host, program.to_str().unwrap());
}

#[test]
#[ignore = "needs an NVIDIA GPU, and a python3 with a CUDA build of PyTorch"]
fn frameworks_pytorch_with_each_of_its_three_allocators() {
    for allocator in [
        "backend:native",
        "expandable_segments:True",
        "backend:cudaMallocAsync",
    ] {
        assert_holds_framework("torch", &format!("PYTORCH_CUDA_ALLOC_CONF={allocator}"));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU, and a python3 with a CUDA build of PyTorch"]
fn frameworks_pytorch_takes_a_lease_by_itself_and_grows() {
    const PROGRAM: &str = "import torch; before = torch.cuda.device_count(); \
        torch.empty(4 << 30, dtype=torch.uint8, device='cuda'); print(before, torch._C._cuda_getDeviceCount())";
    let host = RealHost::with_settings("enforce = 'library'");
    let mut shell = host.tfgpu("shell");
    let outcome = shell
        .env("SHELL", "/bin/sh")
        .feed(&format!("python3 -c \"{PROGRAM}\""));
    assert!(!outcome.stderr.contains("no lease"), "{}", outcome.stderr);
    assert_eq!(outcome.ok(), "1 1\n");
}

#[test]
#[ignore = "needs an NVIDIA GPU, and a python3 with a CUDA build of JAX"]
fn frameworks_jax() {
    assert_holds_framework(
        "jax",
        "XLA_PYTHON_CLIENT_PREALLOCATE=false XLA_PYTHON_CLIENT_MEM_FRACTION=1",
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU, and a python3 with CuPy"]
fn frameworks_cupy() {
    assert_holds_framework("cupy", "");
}
