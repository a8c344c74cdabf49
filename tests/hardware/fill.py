"""usage: fill.py FRAMEWORK MIB [COMMAND…]

Allocates until it has MIB or is refused, prints how much it got, and runs the command while it holds that.
"""

import importlib
import subprocess
import sys

from allocate import ALLOCATORS, PIECE, is_out_of_memory

name, most, *command = sys.argv[1:]
allocate = ALLOCATORS[name](importlib.import_module(name))
assert allocate, f"{name} is built without CUDA"
held = []
try:
    while len(held) * PIECE < int(most) << 20:
        held.append(allocate())
except Exception as error:
    if not is_out_of_memory(error):
        raise
print("reached", len(held) * PIECE >> 20, flush=True)
if command:
    subprocess.run(command, check=True)
