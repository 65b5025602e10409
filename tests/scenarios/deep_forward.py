"""One forward pass through many equal layers. Memory climbs evenly from one line, yet nothing leaks."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(1024, 1024) for _ in range(96))

    def forward(self, x):
        for layer in self.layers:
            x = x + nn.functional.gelu(layer(x))
        return x


with torch.device("cuda"):
    model = Stack()
for step in range(3):
    batch = torch.randn(4096 if FIXED else 16384, 1024, device="cuda")
    model(batch).sum().backward()
