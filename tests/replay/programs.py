"""Seeded random allocation programs. Run as a script, this sends them through PyTorch's real allocator.

Usage: programs.py FOLDER, where FOLDER/jobs.json lists the runs. Each writes NAME.json and NAME.pickle there.
"""

import gc
import json
import os
import pickle
import random
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path

MIB = 2**20
# Sizes at which a rule of the allocator changes, and a few that repeat so that free blocks tie.
EDGES = [1, 512, 513, MIB, MIB + 1, 10 * MIB - 512, 10 * MIB, 19 * MIB, 20 * MIB, 63 * MIB, 64 * MIB, 4096, 4 * MIB]


def random_program(seed, length, most_live, kinds):
    """Steps of the form (kind, slot, size, stream). `kinds` names the extra kinds of step to mix in."""
    rng = random.Random(seed)
    live, steps = {}, []
    for slot in range(length):
        roll = rng.random()
        if roll < 0.004 and "empty_cache" in kinds:
            # A call that releases nothing leaves no mark in a trace, so each gets a segment to release.
            steps += [("allocate", slot, 1, 3), ("free", slot, 0, 0), ("empty_cache", 0, 0, 0)]
        elif live and (roll < 0.46 or sum(live.values()) > most_live):
            victim = rng.choice(list(live))
            del live[victim]
            steps.append(("free_later" if roll < 0.1 and "free_later" in kinds else "free", victim, 0, 0))
        else:
            live[slot] = rng.choice(EDGES) if rng.random() < 0.3 else int(2 ** rng.uniform(13, 28))
            kind = "allocate_private" if roll > 0.95 and "allocate_private" in kinds else "allocate"
            steps.append((kind, slot, live[slot], int(rng.random() < 0.25)))
    return steps


def run_job(torch, job, folder):
    os.environ["NULLGPU_MIB"], os.environ["NULLGPU_CONTEXT_MIB"] = str(job["card_mib"]), "0"
    torch._C._accelerator_setAllocatorSettings(job["conf"])
    torch.cuda.init()
    if job.get("fraction"):
        torch.cuda.set_per_process_memory_fraction(job["fraction"])
    torch.cuda.memory._record_memory_history(
        max_entries=job.get("max_entries", 10**6), stacks="python", context=job.get("context", "all")
    )
    streams = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(3))]
    private = torch.cuda.MemPool()
    tensors, states = {}, []
    for kind, slot, size, stream in job.get("steps") or random_program(*job["program"]):
        if kind == "empty_cache":
            torch.cuda.empty_cache()
        elif kind.startswith("free"):
            if kind == "free_later" and slot in tensors:
                tensors[slot].record_stream(streams[2])
            tensors.pop(slot, None)
        else:
            torch.cuda.set_stream(streams[stream])
            try:
                with torch.cuda.use_mem_pool(private) if kind == "allocate_private" else nullcontext():
                    tensors[slot] = torch.empty(size, dtype=torch.uint8, device="cuda")
            except torch.OutOfMemoryError:
                if job.get("stop_at_failure"):
                    break
        if job.get("every_step"):
            stats = torch.cuda.memory_stats_as_nested_dict()
            states.append([stats[name]["all"]["current"] for name in ("reserved_bytes", "allocated_bytes")])
    result = {
        "states": states,
        "peak_reserved": torch.cuda.max_memory_reserved(),
        "peak_allocated": torch.cuda.max_memory_allocated(),
        "failures": torch.cuda.memory_stats()["num_ooms"],
    }
    (folder / f"{job['name']}.json").write_text(json.dumps(result))
    (folder / f"{job['name']}.pickle").write_bytes(pickle.dumps(torch.cuda.memory._snapshot()))
    os._exit(0)


def main(folder):
    import torch

    gc.disable()  # In a forked child, one collection would copy all of torch's pages.
    # Each job needs a fresh allocator, and a fork costs far less than another import of torch.
    for job in json.loads((folder / "jobs.json").read_text()):
        if os.fork() == 0:
            try:
                run_job(torch, job, folder)
            finally:
                traceback.print_exc()
                os._exit(1)
        if os.wait()[1]:
            sys.exit(f"{job['name']} failed")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
