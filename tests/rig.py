"""Runs Python programs against PyTorch's real CUDA allocator: on the null GPU, or on a real one on request."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

NULLGPU = Path(__file__).parent / "nullgpu" / "run"
SCENARIOS = Path(__file__).parent / "scenarios"
ON_REAL_GPU = os.environ.get("OOMDOCTOR_TEST_GPU") == "real"
PYTHON = os.environ.get("OOMDOCTOR_TEST_PYTHON", sys.executable)
TIMEOUT_SECONDS = 600


def why_unavailable():
    """What keeps the allocator tests from running here, or None."""
    if sys.platform != "linux" and not ON_REAL_GPU:
        return "the null GPU needs Linux"
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return "PyTorch is not installed"
    return "PyTorch is a CPU build" if version.endswith("+cpu") else None


def command(*args):
    return [*([] if ON_REAL_GPU else [str(NULLGPU)]), PYTHON, *map(str, args)]


def run_python(*args, env=None, cwd=None):
    """Runs `python ARGS...` with a GPU."""
    return subprocess.run(
        command(*args),
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
