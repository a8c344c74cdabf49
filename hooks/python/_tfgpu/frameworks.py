"""Limits PyTorch, JAX and CuPy. A smaller limit that the user set stays."""

import functools
import os
from typing import Any, Callable

from . import share


def torch(module: Any) -> None:
    cuda = module.cuda
    real = cuda.set_per_process_memory_fraction

    def limit_all() -> None:
        with share.or_warn("PyTorch"):
            current = cuda.current_device()
            # From 2.10, PYTORCH_CUDA_ALLOC_CONF may have set one.
            earlier = getattr(cuda, "get_per_process_memory_fraction", lambda _: 1.0)
            for ordinal in range(cuda.device_count()):
                real(min(share.on(ordinal).fraction, earlier(ordinal) or 1.0), ordinal)
            # Some releases switch to the device that they limit.
            if cuda.current_device() != current:
                cuda.set_device(current)

    @functools.wraps(real)
    def limited(fraction: Any, device: Any = None) -> None:
        real(fraction, device)
        with share.or_warn("PyTorch"):
            ours = share.on(cuda._get_device_index(device, optional=True)).fraction
            if fraction > ours:
                real(ours, device)

    # Starting CUDA now would break forked workers.
    cuda._lazy_call(limit_all)
    cuda.set_per_process_memory_fraction = cuda.memory.set_per_process_memory_fraction = limited


def _limit_jax() -> None:
    # JAX raises if both are set.
    name = "XLA_CLIENT_MEM_FRACTION"
    if not os.environ.get(name):
        name = "XLA_PYTHON_CLIENT_MEM_FRACTION"
    own, ours = float(os.environ.get(name) or 0), share.tightest().fraction
    os.environ[name] = repr(own if 0 < own < ours else ours)
    if share.allow_growth():
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def jax(module: Any) -> None:
    """JAX reads its variables when it first needs a GPU, and programs set them up to then."""

    def limiting(real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def limited(*args: Any, **kwargs: Any) -> Any:
            with share.or_warn("JAX"):
                _limit_jax()
            return real(*args, **kwargs)

        return limited

    readers = [name for name in ("generate_pjrt_gpu_plugin_options", "make_gpu_client") if hasattr(module, name)]
    for name in readers:
        setattr(module, name, limiting(getattr(module, name)))
    if not readers:
        _limit_jax()


def cupy() -> None:
    name, ours = "CUPY_GPU_MEMORY_LIMIT", share.tightest()
    own = os.environ.get(name, "").strip() or "0"
    smaller = 0 < float(own[:-1]) / 100 < ours.fraction if own.endswith("%") else 0 < int(own) < ours.usable
    if not smaller:
        os.environ[name] = str(ours.usable)
