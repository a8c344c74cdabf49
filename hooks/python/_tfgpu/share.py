"""The lease's limits, and what to say when they cannot be applied."""

import contextlib
import functools
import json
import os
import sys
from typing import Any, Iterator, Sequence, Set


@functools.lru_cache(maxsize=None)
def _record() -> Any:
    with open(os.path.join(os.path.dirname(__file__), "..", "..", ".limits.json"), encoding="utf-8") as file:
        return json.load(file)


def has_limit() -> bool:
    """A job has none on whole GPUs or on the CPU. If the record is lost, applying it fails with a warning."""
    try:
        return bool(_record()["gpus"]) and _record()["limit"] != "whole"
    except (OSError, ValueError, KeyError, TypeError):
        return True


def allow_growth() -> bool:
    return bool(_record()["allow_growth"])


def is_capped() -> bool:
    """Whether the workload was to be capped. CUDA then reports the share as the GPU's size."""
    return _record()["limit"] in ("hard", "capped")


@functools.lru_cache(maxsize=None)
def _library_is_bypassed() -> bool:
    """A process has only one libcuda, and an image's own may have been found before tfgpu's."""
    import ctypes

    try:
        if hasattr(ctypes.CDLL("libcuda.so.1"), "tfgpuCap"):
            return False
        cause = "this program has loaded another libcuda than tfgpu's"
    except OSError as error:
        cause = f"cannot load tfgpu's libcuda ({error})"
    remedy = "keep tfgpu's directory first in LD_LIBRARY_PATH"
    _warn_once("cap", f"{cause}, so the framework gets an advisory limit instead of the cap: {remedy}")
    return True


@functools.lru_cache(maxsize=None)
def _hard_limit_is_lost(uuid: str, capacity: int) -> bool:
    """The driver drops a cap when the GPU is reset, or is closed without persistence mode."""
    from . import nvml

    try:
        if nvml.capacity(uuid) != capacity:
            return False
        cause = "the driver's cap on this container is gone"
    except (OSError, AttributeError) as error:
        cause = f"cannot check the driver's cap on this container ({error})"
    _warn_once("cap", f"{cause}, so the limit is set as a part of the whole GPU: restart the container")
    return True


def _cap_is_lost(gpu: Any) -> bool:
    if _record()["limit"] == "capped":
        return _library_is_bypassed()
    return _hard_limit_is_lost(gpu["uuid"], gpu["capacity"])


def is_enforced() -> bool:
    """Whether a cap really holds this process."""
    return is_capped() and not any(_cap_is_lost(gpu) for gpu in _record()["gpus"])


def _usable(gpu: Any) -> int:
    """Without the library, nothing would grow the share, so only its floor may be used."""
    if gpu["floor"] < gpu["share"] and _cap_is_lost(gpu):
        return int(max(gpu["floor"] - (gpu["share"] - gpu["usable"]), gpu["floor"] // 8))
    return int(gpu["usable"])


def _fraction(gpu: Any) -> float:
    if is_capped() and _cap_is_lost(gpu):
        return float(_usable(gpu) / gpu["capacity"])
    return float(gpu["fraction"])


class Limit:
    """The tightest limit of some of the lease's GPUs."""

    def __init__(self, gpus: Sequence[Any]) -> None:
        self._gpus = gpus
        self.usable: int = min(_usable(gpu) for gpu in gpus)

    @property
    def fraction(self) -> float:
        """`usable` as a part of what CUDA reports as the GPU's size, for frameworks that take no bytes."""
        return min(_fraction(gpu) for gpu in self._gpus)

    def in_bytes(self, own_fraction: float) -> int:
        """The smaller of this limit and a program's own fraction, in which 0 means none."""
        size: int = min(gpu["share" if is_capped() else "capacity"] for gpu in self._gpus)
        return min(self.usable, int(own_fraction * size)) if own_fraction > 0 else self.usable


def count() -> int:
    return len(_record()["gpus"])


def tightest() -> Limit:
    return Limit(_record()["gpus"])


def in_granted_order() -> bool:
    """Whether CUDA still numbers the GPUs as tfgpu did. A program may have picked among them."""
    uuids = [gpu["uuid"] for gpu in _record()["gpus"]]
    spellings = os.environ.get("TFGPU_VISIBLE_DEVICES") or ",".join(str(n) for n in range(len(uuids)))
    return os.environ.get("CUDA_VISIBLE_DEVICES") in (",".join(uuids), spellings)


def limit_of(ordinal: int) -> Limit:
    """The limit of the GPU that CUDA numbers so, or the tightest if it is unclear which GPU that is."""
    if in_granted_order() and 0 <= ordinal < count():
        return Limit([_record()["gpus"][ordinal]])
    return tightest()


_warned: Set[str] = set()


def _warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        with contextlib.suppress(Exception):
            sys.stderr.write(f"tfgpu: {message}\n")


def warn_of_allocator(framework: str, setting: str) -> None:
    """A cap holds every allocator, so only an advisory limit needs the warning."""
    if not is_capped():
        message = f"with {setting}, {framework} may ignore its share of the GPU: use its default allocator"
        _warn_once(framework + " allocator", message)


@contextlib.contextmanager
def or_warn(framework: str) -> Iterator[None]:
    """A failure of ours must not stop the user's program."""
    try:
        yield
    except Exception as error:
        _warn_once(
            "failure",
            f"cannot limit {framework}'s GPU memory ({error!r}): "
            "limit it to $TFGPU_FRACTION yourself, and set tfgpu.autoload=false",
        )
