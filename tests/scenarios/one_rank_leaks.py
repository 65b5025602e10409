"""Two-rank data-parallel training in which only rank 0 keeps its logits for a metric."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn

FIXED = "--fixed" in sys.argv


def train(rank, rendezvous):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    torch.cuda.set_device(rank)
    model = nn.Linear(16, 8192).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for_metric = []
    for step in range(100):
        logits = model(torch.randn(4096, 16, device="cuda"))
        optimizer.zero_grad()
        logits.mean().backward()
        dist.barrier()
        optimizer.step()
        if rank == 0 and not FIXED:
            for_metric.append(logits.detach())
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, args=(f"{folder}/rendezvous",), nprocs=2)
