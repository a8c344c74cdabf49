"""A trainer that finishes a few more batches after SIGTERM, and then saves to the directory that it is given."""

import os
import signal
import sys
import time

import torch

signals = []
signal.signal(signal.SIGTERM, lambda number, _frame: signals.append(number))
batches = iter(torch.utils.data.DataLoader(range(10**9), num_workers=2))
next(batches)
os.write(1, b"training\n")
while not signals:
    next(batches)
    time.sleep(0.01)
for _ in range(20):
    next(batches)
    time.sleep(0.01)
os.write(1, b"saving\n")
with open(f"{sys.argv[1]}/checkpoint{os.environ.get('RANK', '')}", "w") as file:
    file.write(f"after {len(signals)} signal")
