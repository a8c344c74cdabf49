"""Allocates GPU memory with the framework argv[1] until it is refused, or has more than argv[2] bytes.

It holds the memory until its standard input ends.
"""

import importlib
import importlib.util
import json
import os
import pkgutil
import sys
from typing import Any, Callable, Dict, List, Optional

# In pieces, as a program does: a pool that grows has no single block of the whole share.
PIECE = 32 << 20

# What allocates one piece, or None for a build without CUDA.
Allocator = Optional[Callable[[], Any]]


def with_tensorflow(tensorflow: Any) -> Allocator:
    if not tensorflow.test.is_built_with_cuda():
        return None
    tensorflow.compat.v1.enable_eager_execution()
    tensorflow.config.set_soft_device_placement(False)

    def allocate() -> Any:
        with tensorflow.device("/GPU:0"):
            return tensorflow.fill([PIECE // 4], 1.0)

    return allocate


def with_torch(torch: Any) -> Allocator:
    if torch.version.cuda is None:
        return None
    return lambda: torch.ones(PIECE, dtype=torch.uint8, device="cuda")


def with_jax(jax: Any) -> Allocator:
    if not any(module.name.startswith("jax_cuda") for module in pkgutil.iter_modules()):
        return None
    # This raises if the plugin finds no GPU. Otherwise the GPU is the default device.
    jax.devices("gpu")
    return lambda: jax.numpy.ones(PIECE, dtype="uint8").block_until_ready()


def with_cupy(cupy: Any) -> Allocator:
    return lambda: cupy.empty(PIECE, dtype="uint8")


ALLOCATORS = {"tensorflow": with_tensorflow, "torch": with_torch, "jax": with_jax, "cupy": with_cupy}


def is_out_of_memory(error: Exception) -> bool:
    text = f"{type(error).__name__} {error}".lower().replace(" ", "").replace("_", "")
    return "outofmemory" in text or "resourceexhausted" in text


def loaded_runtime() -> Optional[str]:
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        files = (line.rstrip("\n").split(maxsplit=5)[-1] for line in maps)
        return next((file for file in files if os.path.basename(file).startswith("libcudart")), None)


def fill(name: str, most: int, held: List[Any]) -> Dict[str, Any]:
    if importlib.util.find_spec(name) is None:
        return {"Skipped": "it is not installed"}
    allocate = ALLOCATORS[name](importlib.import_module(name))
    if allocate is None:
        return {"Skipped": "it is built without CUDA"}
    try:
        while len(held) * PIECE <= most:
            held.append(allocate())
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    return {"Reached": {"bytes": len(held) * PIECE, "runtime": loaded_runtime()}}


if __name__ == "__main__":
    pieces: List[Any] = []
    print("\ntfgpu-answer:", json.dumps({"Ok": fill(sys.argv[1], int(sys.argv[2]), pieces)}), flush=True)
    sys.stdin.read()
