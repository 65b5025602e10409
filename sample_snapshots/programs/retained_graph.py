"""Validation runs with gradients on, and sums the loss tensors."""

import torch
from torch import nn

with torch.device("cuda"):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, batch_first=True), 2)
optimizer = torch.optim.AdamW(model.parameters())


def batch_loss():
    batch = torch.randn(16, 256, 512, device="cuda")
    return model(batch).square().mean()


def validate():
    total = 0.0
    for _ in range(100):
        loss = batch_loss()
        total += loss
    return total / 100


for _ in range(8):
    optimizer.zero_grad()
    batch_loss().backward()
    optimizer.step()
print(validate())
