"""Asks NVML how large a GPU is. Unlike CUDA, it needs no context on the GPU to answer."""

import ctypes


class _Memory(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_uint),
        ("total", ctypes.c_ulonglong),
        ("reserved", ctypes.c_ulonglong),
        ("free", ctypes.c_ulonglong),
        ("used", ctypes.c_ulonglong),
    ]


def _check(code: int) -> None:
    if code != 0:
        raise OSError(f"NVML error {code}")


def capacity(uuid: str) -> int:
    """The answer depends on the hard limit of this process's cgroup."""
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    device = ctypes.c_void_p()
    memory = _Memory(version=ctypes.sizeof(_Memory) | 2 << 24)
    _check(nvml.nvmlInit_v2())
    try:
        _check(nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(device)))
        _check(nvml.nvmlDeviceGetMemoryInfo_v2(device, ctypes.byref(memory)))
    finally:
        nvml.nvmlShutdown()
    return int(memory.total - memory.reserved)
