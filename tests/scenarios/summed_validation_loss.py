"""Validation runs with gradients on and sums the loss tensors."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

with torch.device("cuda"):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, batch_first=True), 4)
optimizer = torch.optim.AdamW(model.parameters())


def loss_of_next_batch():
    return model(torch.randn(8, 256, 512, device="cuda")).square().mean()


def validate():
    total = 0.0
    for _ in range(100):
        loss = loss_of_next_batch()
        total += loss.item() if FIXED else loss
    return total


for step in range(8):
    optimizer.zero_grad()
    loss_of_next_batch().backward()
    optimizer.step()
validate()
