"""The lease's limits, and what to say when they cannot be applied."""

import contextlib
import functools
import json
import os
import sys
from typing import Any, Iterator, NamedTuple, Sequence


class Limit(NamedTuple):
    # Bytes, and the same as a part of what CUDA reports as the card's size.
    usable: int
    fraction: float


@functools.lru_cache(maxsize=None)
def _record() -> Any:
    with open(os.path.join(os.path.dirname(__file__), "limits.json"), encoding="utf-8") as file:
        return json.load(file)


def allow_growth() -> bool:
    return bool(_record()["allow_growth"])


def granted() -> Sequence[Limit]:
    return [Limit(gpu["usable"], gpu["fraction"]) for gpu in _record()["gpus"]]


def tightest() -> Limit:
    return Limit(min(gpu.usable for gpu in granted()), min(gpu.fraction for gpu in granted()))


def in_granted_order() -> bool:
    """Whether CUDA still numbers the GPUs as tfgpu did. A program may have picked among them."""
    uuids = [gpu["uuid"] for gpu in _record()["gpus"]]
    return os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") in (uuids, [str(n) for n in range(len(uuids))])


def on(ordinal: int) -> Limit:
    return granted()[ordinal] if in_granted_order() and 0 <= ordinal < len(granted()) else tightest()


_warned = False


@contextlib.contextmanager
def or_warn(framework: str) -> Iterator[None]:
    """A failure of ours must not stop the user's program."""
    global _warned
    try:
        yield
    except Exception as error:
        if not _warned:
            _warned = True
            with contextlib.suppress(Exception):
                sys.stderr.write(
                    f"tfgpu: cannot limit {framework}'s GPU memory ({error!r}): "
                    "limit it to $TFGPU_FRACTION yourself, and set tfgpu.autoload=false\n"
                )
