"""Weights and gradients fit. Adam's two moments, made at the first step, do not."""

import torch
from torch import nn

with torch.device("cuda"):
    model = nn.Sequential(*[nn.Linear(4096, 4096) for _ in range(40)])
optimizer = torch.optim.Adam(model.parameters())
for _ in range(5):
    optimizer.zero_grad()
    model(torch.randn(8, 4096, device="cuda")).sum().backward()
    optimizer.step()
