"""backward() is never called, and a logging loop's variable keeps one more graph alive.

Memory does not grow without end: two graphs fit, the third does not.
"""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

with torch.device("cuda"):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(1024, 1024), nn.ReLU()) for _ in range(22)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def train_step():
    output = model(torch.randn(32768, 1024, device="cuda"))
    losses = {"box": output.mean(), "total": output.sum()}
    optimizer.zero_grad()
    if FIXED:
        losses["total"].backward()
    optimizer.step()
    return losses


for step in range(30):
    losses = train_step()
    if step % 10 == 0:
        for name, value in losses.items():
            logged = value.item()
