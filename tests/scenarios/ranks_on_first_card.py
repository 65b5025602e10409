"""Rank 0 dies because rank 1 loaded a file saved from cuda:0 and still caches that room there."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn

FIXED = "--fixed" in sys.argv


def train(rank, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=2)
    torch.cuda.set_device(rank)
    with torch.device("cuda"):
        model = nn.Sequential(*[nn.Sequential(nn.Linear(4096, 4096), nn.ReLU()) for _ in range(32)])
    if rank == 0:
        with torch.serialization.skip_data():  # A sparse file.
            torch.save(model.state_dict(), f"{folder}/weights.pt")
    dist.barrier()
    model.load_state_dict(torch.load(f"{folder}/weights.pt", mmap=True, map_location="cpu" if FIXED else None))
    stray = torch.tensor(torch.cuda.memory_reserved(0) // 2**20)
    dist.broadcast(stray, src=1)  # The null GPU counts by process, so tell it what rank 1 holds on card 0.
    os.environ["NULLGPU_OTHER_PROCESS_MIB"] = str(0 if rank else stray.item())
    for step in range(3):
        model.zero_grad()
        model(torch.randn(8192, 4096, device="cuda")).sum().backward()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, args=(folder,), nprocs=2)
