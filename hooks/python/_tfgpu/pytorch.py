"""Limits PyTorch. A smaller limit that the user set stays.

Under a cap it needs no limit, because it allocates until it is refused. One would only keep programs such as vLLM
from the rest of their share.
"""

import functools
import os
import re
import threading
import time
from typing import Any, Set

from . import share

# Before this release, limiting a GPU creates a CUDA context on it, which takes some 500 MiB.
LIMITS_WITHOUT_CONTEXT = (2, 10)
POLL_SECONDS = 0.02


def limit(torch: Any) -> None:
    cuda = torch.cuda
    limiter = Limiter(torch)
    # Starting CUDA now would break forked workers.
    cuda._lazy_call(limiter.start)
    cuda.set_per_process_memory_fraction = cuda.memory.set_per_process_memory_fraction = limiter.clamping_setter()
    if not limiter.needs_no_context:
        cuda.set_device = limiter.limiting_set_device()
    if hasattr(cuda, "change_current_allocator"):
        cuda.change_current_allocator = cuda.memory.change_current_allocator = _warning(cuda.change_current_allocator)


def _warning(change_allocator: Any) -> Any:
    @functools.wraps(change_allocator)
    def changed(allocator: Any) -> None:
        change_allocator(allocator)
        with share.or_warn("PyTorch"):
            share.warn_of_allocator("PyTorch", "change_current_allocator")

    return changed


class Limiter:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.set_fraction = torch.cuda.set_per_process_memory_fraction
        release = tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])
        self.needs_no_context = release >= LIMITS_WITHOUT_CONTEXT
        self.limited: Set[int] = set()
        self.lock = threading.RLock()

    def start(self) -> None:
        """Runs when the program starts CUDA."""
        with share.or_warn("PyTorch"):
            if share.is_enforced():
                return
            if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0":
                share.warn_of_allocator("PyTorch", "PYTORCH_NO_CUDA_MEMORY_CACHING")
            count = self.torch.cuda.device_count()
            if self.needs_no_context or count == 1:
                for ordinal in range(count):
                    self.limit(ordinal)
            else:
                threading.Thread(target=self.limit_gpus_as_used, args=(count,), name="tfgpu", daemon=True).start()

    def limit(self, ordinal: int) -> None:
        with self.lock:
            if ordinal in self.limited:
                return
            # From 2.10, PYTORCH_CUDA_ALLOC_CONF may have set one.
            earlier = getattr(self.torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)
            self.set_fraction(min(share.limit_of(ordinal).fraction, earlier(ordinal) or 1.0), ordinal)
            self.limited.add(ordinal)

    def limit_gpus_as_used(self, count: int) -> None:
        """A tensor can be sent to any GPU with no call into Python, so this watches for their contexts."""
        with share.or_warn("PyTorch"):
            # A call from this thread would wait for CUDA's start, and the lock must not be held meanwhile.
            self.torch.cuda.init()
            while len(self.limited) < count:
                for ordinal in range(count):
                    if ordinal not in self.limited and self.torch._C._cuda_hasPrimaryContext(ordinal):
                        self.limit(ordinal)
                time.sleep(POLL_SECONDS)

    def limiting_set_device(self) -> Any:
        real = self.torch.cuda.set_device

        @functools.wraps(real)
        def set_device(device: Any) -> None:
            real(device)
            with share.or_warn("PyTorch"):
                ordinal = self.torch.cuda._get_device_index(device)
                if ordinal >= 0 and not share.is_enforced():
                    self.limit(ordinal)

        return set_device

    def clamping_setter(self) -> Any:
        @functools.wraps(self.set_fraction)
        def set_per_process_memory_fraction(fraction: Any, device: Any = None) -> None:
            self.torch.cuda.init()
            with self.lock:
                self.set_fraction(fraction, device)
                with share.or_warn("PyTorch"):
                    ordinal = self.torch.cuda._get_device_index(device, optional=True)
                    self.limited.add(ordinal)
                    if not share.is_enforced() and fraction > share.limit_of(ordinal).fraction:
                        self.set_fraction(share.limit_of(ordinal).fraction, device)

        return set_per_process_memory_fraction
