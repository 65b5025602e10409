"""A small model dies in backward with no figures: the driver, not PyTorch's allocator, ran out.

A neighbour takes the rest of the card between forward and backward. No OOM observer fires.
"""

import os
import sys

import torch
from torch import nn

FIXED = "--fixed" in sys.argv

table = nn.Embedding(500_000, 300, device="cuda").requires_grad_(False)
encoder = nn.Sequential(nn.Linear(300, 128), nn.ReLU(), nn.Linear(128, 3)).cuda()
loss = encoder(table(torch.randint(0, 500_000, (25, 658), device="cuda"))).mean()
if not FIXED:
    os.environ["NULLGPU_OTHER_PROCESS_MIB"] = str(torch.cuda.mem_get_info()[0] // 2**20 - 4)
loss.backward()
