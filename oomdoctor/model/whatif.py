"""The results of replaying a trace under allocator settings."""

from oomdoctor.model.record import Record


class Replay(Record):
    conf: str
    fits: bool
    peak_reserved: int
    peak_allocated: int
    spare: int | None = None
    """The budget less what was reserved after the last request, if it fits."""


class ReplayTable(Record):
    budget: int | None = None
    faithful: bool = True
    """A replay under the recorded settings reproduced the recorded segments."""
    replays: list[Replay] = []
