"""Limits JAX and CuPy. A smaller limit that the user set stays."""

import functools
import os
from typing import Any, Callable

from . import share


def _limit_jax() -> None:
    # JAX raises if both are set.
    name = "XLA_CLIENT_MEM_FRACTION"
    if not os.environ.get(name):
        name = "XLA_PYTHON_CLIENT_MEM_FRACTION"
    own = float(os.environ.get(name) or 0)
    ours = share.tightest().fraction
    os.environ[name] = repr(own if 0 < own < ours else ours)
    allocator = os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR", "").lower()
    # Only these keep to the fraction.
    if allocator not in ("", "default", "bfc", "vmm"):
        share.warn_of_allocator("JAX", "XLA_PYTHON_CLIENT_ALLOCATOR=" + allocator)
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


def before_cupy() -> None:
    """CuPy reads its variable as it is imported."""
    name = "CUPY_GPU_MEMORY_LIMIT"
    ours = share.tightest()
    own = os.environ.get(name, "").strip() or "0"
    if not own.endswith("%"):
        os.environ[name] = str(min(int(own) or ours.usable, ours.usable))
    elif share.is_capped() or not 0 < float(own[:-1]) / 100 < ours.fraction:
        os.environ[name] = str(ours.in_bytes(float(own[:-1]) / 100))


def cupy(module: Any) -> None:
    """Only CuPy's own pools read the variable."""
    cuda = module.cuda
    real = cuda.set_allocator

    @functools.wraps(real)
    def set_allocator(allocator: Any = None) -> None:
        real(allocator)
        with share.or_warn("CuPy"):
            pools = (cuda.MemoryPool, getattr(cuda, "MemoryAsyncPool", cuda.MemoryPool))
            if not isinstance(getattr(allocator, "__self__", None), pools):
                share.warn_of_allocator("CuPy", "an allocator that is not a MemoryPool's")

    cuda.set_allocator = set_allocator
