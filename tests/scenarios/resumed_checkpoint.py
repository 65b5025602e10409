"""The batch fits, except after a resume: the loaded checkpoint stays on the card as a second copy."""

import sys
import tempfile

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

with torch.device("cuda"):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(4096, 4096), nn.ReLU()) for _ in range(32)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with tempfile.NamedTemporaryFile() as file:
    with torch.serialization.skip_data():  # The earlier job's file, sparse so that it costs no disk.
        torch.save({"model": model.state_dict(), "step": 500}, file.name)
    checkpoint = torch.load(file.name, mmap=True, map_location="cpu" if FIXED else "cuda")
    model.load_state_dict(checkpoint["model"])
for step in range(checkpoint["step"], 505):
    optimizer.zero_grad()
    model(torch.randn(8192, 4096, device="cuda")).sum().backward()
    optimizer.step()
