"""The child's side: limit itself, do the job, and answer in lines that each begin with a tag."""

import contextlib
import faulthandler
import gc
import math
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO, NoReturn

from oomdoctor.errors import InputError
from oomdoctor.pipeline.child.allowance import Allowance

# Control characters, since a start-up hook of a fresh interpreter may print lines of its own to the same pipe.
PROGRESS, RESULT, REFUSAL, OUT_OF_MEMORY = b"\x01", b"\x02", b"\x03", b"\x04"
_PROGRESS_STEP = 0.01

Work = Callable[[Callable[[float], None]], str]
"""Takes a function to tell its progress to, and returns one line of JSON. It must be fit for pickling."""


@dataclass(frozen=True)
class Job:
    work: Work
    allowance: Allowance
    expected_memory: int = 0
    """Children start side by side only while the machine has this much for each."""


def kernel_enforces_limits() -> bool:
    """macOS ignores a limit on memory, and Windows has neither limit. There the parent watches the child."""
    return sys.platform == "linux"


def serve_spawned() -> NoReturn:
    """The main function of a fresh interpreter, which gets its job on standard input."""
    channel = os.dup(sys.stdout.fileno())
    job, limits_itself = pickle.load(sys.stdin.buffer)
    serve(job, channel, limits_itself)


def serve(job: Job, channel: int, limits_itself: bool = True) -> NoReturn:
    """Exits with no clean-up: freeing a snapshot's objects is slow, and a fork must not run its parent's hooks."""
    try:
        _detach()
        if limits_itself:
            _limit(job.allowance)
        with open(channel, "wb") as output:
            answer = _answer(job.work, output)
            _reap_helpers()
            _send(output, *answer)
    finally:
        os._exit(0)


def _detach() -> None:
    gc.disable()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its threads would cost start-up time and address space.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1) if _is_debugging() else (0, 1, 2):
        os.dup2(nowhere, descriptor)
    faulthandler.disable()
    # A fork inherits whatever the parent had put in their place, such as a progress display.
    sys.stdout = sys.stderr = open(2, "w", closefd=False)  # noqa: SIM115


def _limit(allowance: Allowance) -> None:
    if sys.platform != "linux":
        return
    import resource

    with open("/proc/self/statm") as file:
        inherited = int(file.read().split()[0]) * resource.getpagesize()
    signal.signal(signal.SIGXCPU, signal.SIG_DFL)
    wanted = {
        resource.RLIMIT_AS: inherited + allowance.memory,
        resource.RLIMIT_CPU: math.ceil(allowance.seconds),
        resource.RLIMIT_CORE: 0,
    }
    for kind, amount in wanted.items():
        soft, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (amount if soft == resource.RLIM_INFINITY else min(amount, soft), hard))


def _answer(work: Work, output: BinaryIO) -> tuple[bytes, str]:
    told = 0.0

    def tell_progress(fraction: float) -> None:
        nonlocal told
        if fraction >= told + _PROGRESS_STEP:
            told = fraction
            _send(output, PROGRESS, f"{fraction:.3f}")

    try:
        return RESULT, work(tell_progress)
    except InputError as error:
        return REFUSAL, str(error)
    except MemoryError:
        return OUT_OF_MEMORY, ""
    except Exception as error:
        return REFUSAL, str(own_fault(error))


def _reap_helpers() -> None:
    """A process that the work forked has been ending meanwhile, which takes a while if it was large."""
    if sys.platform != "win32":
        with contextlib.suppress(ChildProcessError):
            os.wait()


def own_fault(error: Exception) -> InputError:
    """A bug is told like a bad file, so that the other files are still diagnosed."""
    if _is_debugging():
        traceback.print_exception(error)
        sys.stderr.flush()
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if f"oomdoctor{os.sep}" in frame.filename), frames[-1])
    return InputError(
        f"oomdoctor failed on this file ({type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}). "
        "This is a bug in oomdoctor; OOMDOCTOR_DEBUG=1 shows the traceback"
    )


def _is_debugging() -> bool:
    return os.environ.get("OOMDOCTOR_DEBUG", "") not in ("", "0")


def _send(output: BinaryIO, tag: bytes, line: str) -> None:
    output.write(b"\n" + tag + line.replace("\n", " ").encode(errors="replace") + b"\n")
    output.flush()
