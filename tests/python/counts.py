"""Prints how many GPUs PyTorch's own code counts with NVML before CUDA starts, how many CUDA has, and the count after."""

import gpus
import torch

before = torch.cuda._device_count_nvml()
print(before, len(list(gpus.listed())), torch.cuda._device_count_nvml())
