"""An ordinary training loop that needs about 3 GiB."""

import torch
from torch import nn

with torch.device("cuda"):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(768, 12, batch_first=True), 4)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(6):
    optimizer.zero_grad()
    loss = model(torch.randn(20, 512, 768, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
