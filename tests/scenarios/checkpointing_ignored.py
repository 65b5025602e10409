"""Gradient checkpointing is switched on and does nothing: validation left the model in eval mode."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

FIXED = "--fixed" in sys.argv

with torch.device("cuda"):
    model = LlamaForCausalLM(
        LlamaConfig(
            hidden_size=1024,
            intermediate_size=4096,
            num_hidden_layers=16,
            num_attention_heads=16,
            vocab_size=4000,
            use_cache=False,
        )
    )
model.gradient_checkpointing_enable()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
tokens = torch.zeros(4, 2048, dtype=torch.long, device="cuda")
for epoch in range(2):
    for step in range(3):
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        model(tokens, labels=tokens)
    print("finished epoch", epoch)
    if FIXED:
        model.train()
