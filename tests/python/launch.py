"""Runs the launcher whose module argv[1] names, with a CPU build of PyTorch that believes it has CUDA.

PyTorch's own code then counts the GPUs, from NVML and CUDA_VISIBLE_DEVICES.
"""

import importlib
import sys

import torch

launcher = importlib.import_module(sys.argv.pop(1))
torch.cuda._is_compiled = torch.cuda.is_available = lambda: True
launcher.main()
