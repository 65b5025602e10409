"""The results of replaying a trace under allocator settings."""

from oomdoctor.model.record import Record
from oomdoctor.model.vocabulary import Confidence


class Replay(Record):
    conf: str
    """Written as in PYTORCH_CUDA_ALLOC_CONF. Empty for the defaults."""
    fits: bool
    """Every request was served. Where the trace ends in a failure, this says nothing of what would come next."""
    peak_reserved: int
    peak_allocated: int
    """Both peaks stop at the refused request, if there is one."""
    spare: int | None = None
    """If it fits: the budget less what must stay reserved after the failing request or, with none, less the peak."""
    refused: int | None = None
    """If it does not fit: the request that was refused, in bytes."""
    recorded: bool = False
    """These are the settings that the run had."""
    advisable: bool = False
    """The run did not have these settings, and its platform would honour them."""
    export: str = ""
    """The shell line that sets them."""
    estimated: bool = False
    """Much of the heap is older than the trace, so the layout that these settings would have given it is a guess."""
    smallest_card: int | None = None
    """The least common card size, in bytes, on which the replay fits. Only `whatif` works it out."""
    note: str | None = None
    """Why PyTorch would ignore one of these settings."""


class ReplayTable(Record):
    budget: int | None = None
    faithful: bool = True
    """A replay under the recorded settings reproduced the recorded segments."""
    fidelity: str = ""
    """A sentence on how well it did."""
    confidence: Confidence = "high"
    failing_request: int | None = None
    """The last request of the replay, in bytes, where the run failed on it."""
    replays: list[Replay] = []
    """The recorded settings, then the others, best first."""


class WhatIf(Replay, ReplayTable):
    """The answer of `whatif`: the table, headed by the replay that was asked for, or else by the recorded one."""

    device: int
    requests: int
    """How many allocations were replayed."""
    card_overhead: int
    """What `smallest_card` leaves for memory outside the allocator."""
