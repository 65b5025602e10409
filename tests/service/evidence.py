"""Files to upload."""

import hashlib
import io
import zipfile
from pathlib import Path

SAMPLES = Path(__file__).parents[2] / "sample_snapshots"


def log(step=1, function="train"):
    """A full card's error. Each `step` makes another file of the same problem."""
    return (
        f"step {step}\n"
        "Traceback (most recent call last):\n"
        f'  File "/srv/app/fit.py", line 31, in {function}\n'
        "    loss = model(batch)\n"
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 256.00 MiB. GPU 0 has a total capacity of "
        "23.65 GiB of which 101.00 MiB is free. Including non-PyTorch memory, this process has 23.55 GiB memory in "
        "use. Of the allocated memory 22.98 GiB is allocated by PyTorch, and 120.00 MiB is reserved by PyTorch but "
        "unallocated.\n"
    ).encode()


def bundle(cause, copy=0):
    """A sample, which each `copy` turns into another file."""
    content = io.BytesIO((SAMPLES / f"{cause}.oom.zip").read_bytes())
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = f"copy {copy}".encode()
    return content.getvalue()


def id_of(content):
    return hashlib.sha256(content).hexdigest()[:16]
