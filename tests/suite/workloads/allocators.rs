//! The loader's warning about an allocator that would ignore an advisory limit.

use super::loader::{host, python};
use crate::support::*;
use std::process::Command;

/// Checks that the loader warns once, that this setting makes a framework ignore its share.
#[track_caller]
fn assert_one_warning(python: &mut Command, expected: &str) {
    let said = python.run().exits(exit::DONE);
    assert_eq!(said.matches("tfgpu:").count(), 1, "{said}");
    assert_has(
        &said,
        &format!("tfgpu: with {expected} may ignore its share"),
    );
}

#[test]
#[ignore = "needs TensorFlow"]
fn tensorflows_async_allocator_is_named_once() {
    let host = host(1);
    let cases = repo("tests/python/tensorflow_cases.py");
    assert_one_warning(
        python(&host, "--fraction 0.25", "tensorflow")
            .env("TF_GPU_ALLOCATOR", "cuda_malloc_async")
            .arg(&cases)
            .arg("keras"),
        "TF_GPU_ALLOCATOR=cuda_malloc_async, TensorFlow",
    );
    assert_one_warning(
        python(&host, "--fraction 0.25", "tensorflow")
            .arg(&cases)
            .arg("async_allocator"),
        "use_cuda_malloc_async, TensorFlow",
    );
}

#[test]
#[ignore = "needs JAX"]
fn a_jax_allocator_that_ignores_the_fraction_is_named_once() {
    let host = host(1);
    let twice = "from jaxlib import xla_client as x; x.generate_pjrt_gpu_plugin_options(); x.generate_pjrt_gpu_plugin_options()";
    let jax_with = |allocator| {
        let mut python = python(&host, "--fraction 0.25", "tensorflow");
        python
            .env("XLA_PYTHON_CLIENT_ALLOCATOR", allocator)
            .args(["-c", twice]);
        python
    };
    assert_one_warning(
        &mut jax_with("Platform"),
        "XLA_PYTHON_CLIENT_ALLOCATOR=platform, JAX",
    );
    assert_one_warning(
        &mut jax_with("address"),
        "XLA_PYTHON_CLIENT_ALLOCATOR=address, JAX",
    );
    assert_eq!(jax_with("vmm").run().exits(exit::DONE), "");
}

#[test]
#[ignore = "needs PyTorch"]
fn pytorch_without_its_caching_allocator_is_named_once() {
    let host = host(1);
    let cases = repo("tests/python/torch_case.py");
    assert_one_warning(
        python(&host, "--fraction 0.25", "pytorch")
            .env("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
            .arg(&cases)
            .words("2.10.0 start"),
        "PYTORCH_NO_CUDA_MEMORY_CACHING, PyTorch",
    );
    assert_one_warning(
        python(&host, "--fraction 0.25", "pytorch")
            .arg(&cases)
            .words("2.10.0 own_allocator"),
        "change_current_allocator, PyTorch",
    );
}

#[test]
#[ignore = "needs CuPy"]
fn cupy_without_a_memory_pool_is_named_once() {
    let host = host(1);
    let twice = "import cupy; cupy.cuda.set_allocator(None); cupy.cuda.set_allocator(None)";
    assert_one_warning(
        python(&host, "--fraction 0.25", "pytorch").args(["-c", twice]),
        "an allocator that is not a MemoryPool's, CuPy",
    );
}

#[test]
#[ignore = "needs CuPy"]
fn cupy_with_a_memory_pool_of_its_own_gets_no_warning() {
    let host = host(1);
    let pooled = "import cupy; cupy.cuda.set_allocator(cupy.cuda.MemoryPool().malloc)";
    let outcome = python(&host, "--fraction 0.25", "pytorch")
        .args(["-c", pooled])
        .run();
    assert_eq!(outcome.exits(exit::DONE), "");
}
