"""Prints the start of the UUID of each GPU that CUDA shows, on one line. It takes any arguments."""

import ctypes
import os


def listed():
    cuda = ctypes.CDLL("libcuda.so.1")
    count, uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
    if cuda.cuInit(0) == 0:
        assert cuda.cuDeviceGetCount(ctypes.byref(count)) == 0
    for device in range(count.value):
        assert cuda.cuDeviceGetUuid(uuid, device) == 0
        yield "GPU-" + uuid.raw[:2].hex()


def show():
    # One write, because several ranks share the output.
    os.write(1, f"sees [{' '.join(listed())}]\n".encode())


if __name__ == "__main__":
    show()
