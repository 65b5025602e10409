"""Small long-lived tensors land in big cached segments, which can then never be returned."""

import torch

MIB = 2**20


def buffer(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


shards = [buffer(1000) for _ in range(7)]
summaries = []
while shards:
    shards.pop()
    summaries.append(buffer(510))
workspace = buffer(1500)
