"""Halves the batch until it fits, catching each OOM, then trains to the end."""

import torch
from torch import nn

with torch.device("cuda"):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(2048, 2048), nn.ReLU()) for _ in range(12)])


def step(rows):
    model.zero_grad()
    model(torch.randn(rows, 2048, device="cuda")).sum().backward()


rows = 2**20
while True:
    try:
        step(rows)
        break
    except torch.cuda.OutOfMemoryError:
        rows //= 2
torch.cuda.empty_cache()
for _ in range(10):
    step(rows)
