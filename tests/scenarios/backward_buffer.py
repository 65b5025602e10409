"""The forward pass is small; one operator's backward asks for a buffer larger than the card."""

import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

table = nn.Embedding(500_000, 300, device="cuda").requires_grad_(False)
encoder = nn.Linear(300, 128).cuda()
tokens = torch.randint(0, 500_000, (3000,), device="cuda")
features = encoder(table(tokens))
for rows in features.split(250 if FIXED else len(features)):
    distances = torch.cdist(rows, features, p=1)
    distances.mean().backward(retain_graph=FIXED)
