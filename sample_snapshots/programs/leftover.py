"""After a resume, the loaded checkpoint stays on the card as a second copy of the weights."""

import tempfile

import torch
from torch import nn

with torch.device("cuda"):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(4096, 4096), nn.ReLU()) for _ in range(32)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

with tempfile.NamedTemporaryFile() as file:
    with torch.serialization.skip_data():  # Stands for the earlier job's file, and costs no disk.
        torch.save(model.state_dict(), file.name)
    checkpoint = torch.load(file.name, mmap=True)
model.load_state_dict(checkpoint)

for _ in range(5):
    optimizer.zero_grad()
    model(torch.randn(8192, 4096, device="cuda")).sum().backward()
    optimizer.step()
