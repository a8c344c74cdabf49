"""Stands in for the C++ side of CUDA, which a CPU build lacks, and prints the limits that reach it.

The arguments are the release whose CUDACachingAllocator.cpp it follows, and a case.
"""

import importlib.util
import os
import sys
import threading
import time
import types

release, case = sys.argv[1:]
assert importlib.util.find_spec("torch") and "torch" not in sys.modules
version = types.ModuleType("torch.version")
with open(os.path.join(importlib.util.find_spec("torch").submodule_search_locations[0], "version.py")) as file:
    exec(file.read(), vars(version))
version.__version__ = release
sys.modules["torch.version"] = version

import torch  # noqa: E402

torch.version = version
assert not torch.cuda.is_initialized() and type(torch.__loader__).__name__ == "SourceFileLoader"
assert int(torch.ones(3).sum()) == 3

fractions, contexts, thread = {}, set(), threading.local()


def current_device():
    return getattr(thread, "device", 0)


def set_device(device):
    torch.cuda.init()
    thread.device = device
    contexts.add(device)


def get_fraction(device):
    if torch.__version__ < "2.10":
        set_device(device)
    return fractions.get(device, 1.0)


def set_fraction(fraction, device):
    get_fraction(device)
    fractions[device] = fraction


torch._C._cuda_getDeviceCount = torch.cuda.device_count = lambda: len(os.environ["TFGPU_GPUS"].split(","))
torch._C._cuda_init = lambda: None
torch._C._cuda_getDevice = current_device
torch._C._cuda_setDevice = set_device
torch._C._cuda_hasPrimaryContext = contexts.__contains__
torch._C._cuda_getMemoryFraction = get_fraction
torch._C._cuda_setMemoryFraction = set_fraction
torch._C._cuda_changeCurrentAllocator = lambda allocator: None
torch.cuda._cudart = object()
torch.cuda._queued_calls[:] = [call for call in torch.cuda._queued_calls if "_tfgpu" in call[0].__module__]


def show():
    print("limits", fractions, "contexts", sorted(contexts), "current", current_device())


def own_limits():
    torch.cuda.init()
    show()
    torch.cuda.set_per_process_memory_fraction(0.125, 0)
    torch.cuda.set_per_process_memory_fraction(0.9, "cuda:1")


def tensor_on_3():
    torch.cuda.init()
    contexts.add(3)
    deadline = time.monotonic() + 60
    while 3 not in fractions and time.monotonic() < deadline:
        time.sleep(0.01)


CASES = {
    "start": torch.cuda.init,
    "own_limits": own_limits,
    "rank_2": lambda: torch.cuda.set_device(2),
    "tensor_on_3": tensor_on_3,
    "own_allocator": lambda: torch.cuda.change_current_allocator(types.SimpleNamespace(allocator=lambda: None)),
}
CASES[case]()
show()
