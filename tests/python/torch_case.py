"""Stands in for the C++ side of CUDA, which a CPU build lacks, and prints the limits that reach it."""

import importlib.util
import sys

assert importlib.util.find_spec("torch") and "torch" not in sys.modules

import torch  # noqa: E402

assert not torch.cuda.is_initialized() and type(torch.__loader__).__name__ == "SourceFileLoader"
assert int(torch.ones(3).sum()) == 3

fractions, current = {0: 1.0, 1: 1.0}, [0]


def set_fraction(fraction, device):
    fractions[device] = fraction
    current[0] = device


torch._C._cuda_getDeviceCount = torch.cuda.device_count = lambda: 2
torch._C._cuda_init = lambda: None
torch._C._cuda_getDevice = lambda: current[0]
torch._C._cuda_setDevice = lambda device: current.__setitem__(0, device)
torch._C._cuda_getMemoryFraction = fractions.get
torch._C._cuda_setMemoryFraction = set_fraction
torch.cuda._cudart = object()
torch.cuda._queued_calls[:] = [call for call in torch.cuda._queued_calls if "_tfgpu" in call[0].__module__]

torch.cuda.init()
print(fractions, current)
torch.cuda.set_per_process_memory_fraction(0.125, 0)
torch.cuda.set_per_process_memory_fraction(0.9, "cuda:1")
print(fractions)
