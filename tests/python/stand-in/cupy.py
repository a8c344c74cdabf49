"""Stands in for CuPy, whose CUDA runtime refuses any driver but NVIDIA's own.

Like CuPy's pool, it reads its limit from the environment. FAULT makes it ignore or halve that.
"""

import ctypes
import os
import types


class OutOfMemoryError(MemoryError):
    pass


cuda = types.SimpleNamespace(set_allocator=lambda allocator=None: None)
_limit = int(os.environ.get("CUPY_GPU_MEMORY_LIMIT", 1 << 60))
_limit = {"ignores": 1 << 60, "halves": _limit // 2}.get(os.environ.get("FAULT"), _limit)
_driver, _context, _held = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), []
assert _driver.cuInit(0) == 0
assert _driver.cuDevicePrimaryCtxRetain(ctypes.byref(_context), 0) == 0 and _driver.cuCtxSetCurrent(_context) == 0


def empty(size, dtype):
    assert dtype == "uint8"
    address = ctypes.c_ulonglong()
    if sum(_held) + size > _limit or _driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) != 0:
        raise OutOfMemoryError(f"Out of memory allocating {size} bytes")
    _held.append(size)
    return address
