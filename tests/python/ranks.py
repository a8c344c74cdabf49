"""A rank that starts CUDA, loads data through forked workers, and prints the host's leases once all ranks have."""

import json
import os
import subprocess
import sys

import gpus
import setproctitle
import torch
import torch.distributed as dist


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        # A library that a worker imports may well try to start CUDA.
        return len(list(gpus.listed()))


def report():
    status = json.loads(subprocess.check_output([os.environ["TFGPU"], "status", "--json"]))
    os.write(1, f"leases {[(lease['name'], len(lease['gpus'])) for lease in status['leases']]}\n".encode())


def start(rank):
    # As in vLLM, a title overwrites what /proc shows of the command line and the env.
    if rank == 1:
        setproctitle.setproctitle("VLLM::Worker")
    gpus.show()


def spawned(rank, barrier):
    start(rank)
    barrier.wait()
    report()
    barrier.wait()


def launched():
    start(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("gloo")
    loader = torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork", persistent_workers=True)
    assert len(list(loader)) == 4
    dist.barrier()
    report()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        method = sys.argv[1]
        barrier = torch.multiprocessing.get_context(method).Barrier(2)
        torch.multiprocessing.start_processes(spawned, (barrier,), nprocs=2, start_method=method)
    else:
        launched()
