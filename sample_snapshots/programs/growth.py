"""Inference keeps every prediction on the GPU."""

import torch
from torch import nn

with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 32000))

predictions = []
with torch.no_grad():
    for _ in range(400):
        logits = model(torch.randn(512, 512, device="cuda"))
        probabilities = logits.softmax(-1)
        predictions.append(probabilities)
