"""The whole dataset is read into one tensor on the CPU."""

import torch

videos = torch.empty(2_000_000, 300, 3, 720, 1280, dtype=torch.uint8)
