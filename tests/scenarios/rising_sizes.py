"""Each request is a little larger than any before, so no cached block is ever reused.

Nothing fails on a discrete card. Where the GPU shares the host's RAM, the cache fills it.
"""

import sys

import torch

FIXED = "--fixed" in sys.argv

left = torch.randn(256, 5000, device="cuda")
for n in sorted(range(1, 100), reverse=FIXED):
    right = torch.randn(256, n, device="cuda")
    pairs = left[:, :, None] * right[:, None, :]
    del pairs
