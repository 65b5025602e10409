"""An ordinary training loop that needs about 3 GiB. Also run beside a neighbour, and under a cap."""

import sys

import torch
from torch import nn

if "--capped" in sys.argv and "--fixed" not in sys.argv:
    torch.cuda.set_per_process_memory_fraction(0.25)

with torch.device("cuda"):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(768, 12, batch_first=True), 8)
optimizer = torch.optim.AdamW(model.parameters())
for step in range(12):
    optimizer.zero_grad()
    loss = model(torch.randn(10, 512, 768, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
