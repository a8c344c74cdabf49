"""Prints the GPUs that PyTorch counts with NVML before CUDA starts, those that CUDA has, and the count after."""

import gpus
import torch

before = torch.cuda._device_count_nvml()
print(before, len(list(gpus.listed())), torch.cuda._device_count_nvml())
