"""Usage: slow_leak.py [STEPS]   A long run that keeps 8 MiB a step. Also the benchmark's workload."""

import sys

import torch
from torch import nn

steps = int(sys.argv[1]) if sys.argv[1:] else 2000

with torch.device("cuda"):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, batch_first=True), 6)
optimizer = torch.optim.AdamW(model.parameters())
outputs = []
for step in range(steps):
    optimizer.zero_grad()
    output = model(torch.randn(16, 256, 512, device="cuda"))
    output.square().mean().backward()
    optimizer.step()
    outputs.append(output.detach())
