"""Inference keeps every prediction on the GPU. No graph is involved."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 32000))
predictions = []
with torch.no_grad():
    for step in range(400):
        logits = model(torch.randn(256, 512, device="cuda"))
        probabilities = logits.softmax(-1)
        predictions.append(probabilities.argmax(-1) if FIXED else probabilities)
