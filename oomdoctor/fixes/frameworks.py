"""Each framework's own name for a remedy."""

from dataclasses import dataclass

import numpy as np

from oomdoctor.analysis.facts import Facts
from oomdoctor.causes.thresholds import NOTABLE_SHARE
from oomdoctor.model.frames import library_path
from oomdoctor.model.vocabulary import FixId


@dataclass(frozen=True)
class Framework:
    paths: tuple[str, ...]
    """Library paths whose frames show that it drives the program."""
    switches: dict[FixId, str]


# The framework that owns the loop comes before those that it is built on.
FRAMEWORKS = {
    "vLLM": Framework(
        ("vllm/",),
        {
            "smaller_batch": "LLM(..., max_num_seqs=N, max_model_len=N)",
            "shard": "LLM(..., tensor_parallel_size=N)",
            "offload": "LLM(..., cpu_offload_gb=N)",
            "raise_limit": "LLM(..., gpu_memory_utilization=0.9)",
        },
    ),
    "DeepSpeed": Framework(
        ("deepspeed/",),
        {
            "smaller_batch": '"train_micro_batch_size_per_gpu": N, "gradient_accumulation_steps": M',
            "shard": '"zero_optimization": {"stage": 3}',
            "offload": '"zero_optimization": {"offload_optimizer": {"device": "cpu"}}',
            "lower_precision": '"bf16": {"enabled": true}',
        },
    ),
    "the Transformers Trainer": Framework(
        ("transformers/trainer",),
        {
            "smaller_batch": "TrainingArguments(per_device_train_batch_size=N, gradient_accumulation_steps=M)",
            "checkpointing": "TrainingArguments(gradient_checkpointing=True)",
            "lower_precision": "TrainingArguments(bf16=True)",
            "lighter_optimizer": 'TrainingArguments(optim="adafactor")',
            "shard": "TrainingArguments(fsdp=..., fsdp_config=...)",
        },
    ),
    "Lightning": Framework(
        ("lightning/", "pytorch_lightning/"),
        {
            "smaller_batch": "Trainer(accumulate_grad_batches=M)",
            "lower_precision": 'Trainer(precision="bf16-mixed")',
            "shard": 'Trainer(strategy="fsdp")',
        },
    ),
    "Diffusers": Framework(
        ("diffusers/",),
        {
            "checkpointing": "model.enable_gradient_checkpointing()",
            "offload": "pipeline.enable_model_cpu_offload()",
            "leaner_operator": "pipeline.vae.enable_tiling()",
        },
    ),
    "PEFT": Framework(
        ("peft/",),
        {"checkpointing": "model.gradient_checkpointing_enable(); model.enable_input_require_grads()"},
    ),
    "Transformers": Framework(
        ("transformers/",),
        {
            "checkpointing": "model.gradient_checkpointing_enable()",
            "leaner_operator": 'from_pretrained(..., attn_implementation="sdpa")',
            "offload": 'from_pretrained(..., device_map="auto")',
        },
    ),
    "Accelerate": Framework(
        ("accelerate/accelerator",),
        {
            "smaller_batch": "Accelerator(gradient_accumulation_steps=M)",
            "lower_precision": 'Accelerator(mixed_precision="bf16")',
            "shard": "Accelerator(fsdp_plugin=FullyShardedDataParallelPlugin())",
        },
    ),
    "FSDP": Framework(
        ("torch/distributed/fsdp/",),
        {"offload": "fully_shard(model, offload_policy=CPUOffloadPolicy())"},
    ),
    "DDP": Framework(
        ("torch/nn/parallel/distributed.py",),
        {"shard": "ZeroRedundancyOptimizer(model.parameters(), optimizer_class=torch.optim.AdamW)"},
    ),
}


class Libraries:
    """The libraries whose frames are behind the failure or a fair part of the memory."""

    def __init__(self, facts: Facts) -> None:
        by_stack = np.bincount(facts.heap.stack, facts.heap.size)
        heavy = np.flatnonzero(by_stack >= NOTABLE_SHARE * by_stack.sum()).tolist()
        frames = set(facts.failing_stack).union(*(facts.calls.frames[stack] for stack in heavy))
        self._paths = {library_path(frame.file) or "" for frame in frames}

    def uses(self, framework: str) -> bool:
        return any(path.startswith(FRAMEWORKS[framework].paths) for path in self._paths)

    def switch(self, fix: FixId) -> str | None:
        return next(
            (each.switches[fix] for name, each in FRAMEWORKS.items() if fix in each.switches and self.uses(name)), None
        )
