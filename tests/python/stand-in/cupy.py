"""Stands in for CuPy, whose CUDA runtime refuses any driver but NVIDIA's own.

Like CuPy's pool, it reads its limit from the environment. FAULT makes it ignore or halve that, stop at a limit of its
own, stay off the GPU, or fail to load.
"""

import ctypes
import os
import pwd
import types


class OutOfMemoryError(MemoryError):
    pass


cuda = types.SimpleNamespace(set_allocator=lambda allocator=None: None)
_fault = os.environ.get("FAULT")
if _fault == "crashes":
    raise ImportError(f"{pwd.getpwuid(os.getuid()).pw_name}@{os.uname().nodename} has no cuDNN")
_limit = int(os.environ.get("CUPY_GPU_MEMORY_LIMIT", 1 << 60))
_limit = {"ignores": 1 << 60, "halves": _limit // 2, "stops": min(_limit, 1 << 30)}.get(_fault, _limit)
_driver, _context, _held = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), []
assert _driver.cuInit(0) == 0
assert _driver.cuDevicePrimaryCtxRetain(ctypes.byref(_context), 0) == 0 and _driver.cuCtxSetCurrent(_context) == 0


def empty(size, dtype):
    assert dtype == "uint8"
    address = ctypes.c_ulonglong()
    on_gpu = ctypes.c_size_t(512 if _fault == "cpu" else size)
    if sum(_held) + size > _limit or _driver.cuMemAlloc_v2(ctypes.byref(address), on_gpu) != 0:
        raise OutOfMemoryError(f"Out of memory allocating {size} bytes")
    _held.append(size)
    return address
