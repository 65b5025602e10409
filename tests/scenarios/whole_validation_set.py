"""A tiny CNN trains on batches of 16, then gets the whole validation set at once."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.backends.cudnn.enabled = False


def block(channels):
    return nn.Sequential(nn.Conv2d(channels, 32, 3), nn.ReLU(), nn.MaxPool2d(2))


model = nn.Sequential(block(3), block(32), block(32), nn.Flatten(), nn.Linear(21632, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(10):
    optimizer.zero_grad()
    model(torch.randn(16, 3, 224, 224, device="cuda")).mean().backward()
    optimizer.step()

images = torch.randn(2024, 3, 224, 224, device="cuda")
with torch.no_grad():
    for batch in images.split(16 if FIXED else len(images)):
        scores = model(batch)
