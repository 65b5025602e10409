"""A layer gains a neuron every step; each replaced weight stays reachable."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(4096, 512, bias=False)
        self.head = nn.Linear(512, 10, bias=False)

    def forward(self, x):
        return self.head(self.hidden(x).relu())

    @torch.no_grad()
    def widen(self):
        row, column = torch.zeros(1, 4096), torch.zeros(10, 1)
        self.hidden.weight = nn.Parameter(torch.cat([self.hidden.weight, row]))
        self.head.weight = nn.Parameter(torch.cat([self.head.weight, column], dim=1))


torch.set_default_device("cuda")
net = Net()
running = 0.0
for step in range(600):
    loss = nn.functional.cross_entropy(net(torch.randn(64, 4096)), torch.zeros(64, dtype=torch.long))
    loss.backward()
    running += loss.item() if FIXED else loss
    net.widen()
