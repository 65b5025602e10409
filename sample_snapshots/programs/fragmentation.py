"""The sequence length changes at every step, so cached segments are split and never fit the next request."""

import random

import torch
from torch import nn

random.seed(1)
with torch.device("cuda"):
    body = nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, batch_first=True), 4)
    head = nn.Linear(512, 50_000)
optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()])
for _ in range(40):
    length = random.randint(200, 800)
    hidden = body(torch.randn(8, length, 512, device="cuda"))
    logits = head(hidden)
    logits.log_softmax(-1).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
