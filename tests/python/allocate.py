"""On a real GPU: allocates argv[2] MiB with the framework argv[1], and prints whether it could."""

import sys

framework, size = sys.argv[1], int(sys.argv[2]) << 20
if framework == "torch":
    import torch

    def allocate(size):
        return torch.zeros(size, dtype=torch.uint8, device="cuda")
elif framework == "cupy":
    import cupy

    def allocate(size):
        return cupy.zeros(size, dtype="uint8")
else:
    import jax

    def allocate(size):
        return jax.numpy.zeros(size, dtype="uint8", device=jax.devices("gpu")[0]).block_until_ready()


# In pieces, as a program does: a pool that grows has no single block of the whole share.
PIECE = 64 << 20
held = [allocate(PIECE)]
try:
    held += [allocate(PIECE) for _ in range(size // PIECE - 1)]
    print("fits")
except Exception as error:
    assert "out of memory" in str(error).lower(), error
    print("out of memory")
