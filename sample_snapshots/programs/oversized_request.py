"""A tiny network trains on batches of 16, and is then handed the whole validation set."""

import torch
from torch import nn

torch.backends.cudnn.enabled = False  # The null GPU has none.


def block(channels):
    return nn.Sequential(nn.Conv2d(channels, 32, 3), nn.ReLU(), nn.MaxPool2d(2))


model = nn.Sequential(block(3), block(32), block(32), nn.Flatten(), nn.Linear(21632, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(5):
    optimizer.zero_grad()
    model(torch.randn(16, 3, 224, 224, device="cuda")).mean().backward()
    optimizer.step()

images = torch.randn(2024, 3, 224, 224, device="cuda")
with torch.no_grad():
    scores = model(images)
