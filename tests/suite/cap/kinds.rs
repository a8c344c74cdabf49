//! Each kind of allocation, as NVIDIA's own clients make it.

use crate::support::cap::*;
use crate::support::*;
use std::process::Command;

fn python_job(host: &Host) -> Command {
    let mut command = job(host, "--memory 8GiB");
    command.arg(tool("cuda13/bin/python"));
    command
}

#[test]
#[ignore = "needs cuda-bindings"]
fn each_kind_is_charged_and_given_back() {
    let host = capping_host(1);
    let script = repo("tests/python/cap_cases.py");
    let cases = python_job(&host).arg(&script).ok();
    assert_has(&cases, "case_plain");
    for case in cases.split_whitespace() {
        python_job(&host).arg(&script).arg(case).ok();
    }
}

/// How often a case makes each of these calls of the driver.
fn count_calls<const N: usize>(case: &str, names: [&str; N]) -> [usize; N] {
    let mut host = capping_host(1);
    host.driver_quirk(Quirk::LogsCalls);
    python_job(&host)
        .arg(repo("tests/python/cap_cases.py"))
        .arg(case)
        .ok();
    let calls = host.nvml_calls().concat();
    names.map(|name| calls.matches(name).count())
}

#[test]
#[ignore = "needs cuda-bindings"]
fn only_a_graph_that_allocates_is_uploaded_before_its_launch() {
    let counts = count_calls(
        "case_graph_that_allocates_nothing",
        ["cuGraphLaunch", "cuGraphUpload"],
    );
    assert_eq!(counts, [11, 1]);
}

#[test]
#[ignore = "needs cuda-bindings"]
fn a_pool_that_fills_its_share_is_used_without_waiting() {
    let counts = count_calls(
        "case_work_that_fits_never_waits",
        ["cuEventRecord", "cuEventQuery"],
    );
    assert_eq!(counts, [2, 0]);
}

#[test]
#[ignore = "needs pynvml"]
fn pynvml_sees_the_share_as_the_gpu() {
    let script = "import pynvml as n; n.nvmlInit(); gpu = n.nvmlDeviceGetHandleByIndex(0)\n\
                  for version in None, n.nvmlMemory_v2:\n \
                  m = n.nvmlDeviceGetMemoryInfo(gpu, version); print(m.total >> 20, m.used >> 20, m.free >> 20)";
    let python = tool("launchers/bin/python");
    let said = client_job(
        &capping_host(2),
        "--memory 8GiB --devices 1",
        "gpu=0 take=1024",
    )
    .arg(format!("{python:?} -c '{script}'"))
    .ok();
    assert_has(&said, "8192 1554 6638\n8192 1554 6638\n");
}

/// With this variable, the bindings ask for the `_ptsz` form of each call.
#[test]
#[ignore = "needs cuda-bindings"]
fn pools_are_charged_on_the_per_thread_stream_too() {
    python_job(&capping_host(1))
        .env("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "1")
        .arg(repo("tests/python/cap_cases.py"))
        .arg("case_default_pool")
        .ok();
}

#[test]
#[ignore = "needs numba-cuda"]
fn numba_sees_8_gib_gets_6_and_is_refused_3_more() {
    let script = "from numba import cuda\n\
                  print(cuda.current_context().get_memory_info().total >> 30)\n\
                  held = cuda.device_array(6 << 30, 'uint8')\n\
                  print(held.nbytes >> 30)\n\
                  cuda.device_array(3 << 30, 'uint8')";
    let outcome = python_job(&capping_host(1)).args(["-c", script]).run();
    assert_eq!(outcome.stdout, "8\n6\n", "{}", outcome.stderr);
    assert_has(&outcome.stderr, "in a share of 8192MiB");
    assert_has(&outcome.fails(), "CUDA_ERROR_OUT_OF_MEMORY");
}
