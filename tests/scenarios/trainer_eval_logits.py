"""With compute_metrics set, the Trainer joins every batch's logits on the card. No user line keeps them."""

import sys
import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

FIXED = "--fixed" in sys.argv

with torch.device("cuda"):
    model = LlamaForCausalLM(
        LlamaConfig(hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4)
    )
tokens = torch.zeros(512, dtype=torch.long)
with tempfile.TemporaryDirectory() as folder:
    trainer = Trainer(
        model,
        TrainingArguments(folder, per_device_eval_batch_size=1, report_to=[], disable_tqdm=True),
        eval_dataset=[{"input_ids": tokens, "labels": tokens}] * 160,
        compute_metrics=lambda result: {"rows": len(result.predictions)},
        preprocess_logits_for_metrics=(lambda logits, labels: logits.argmax(-1)) if FIXED else None,
    )
    trainer.evaluate()
