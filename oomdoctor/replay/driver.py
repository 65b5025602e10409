"""The driver's side of a replay: how much memory it gives, and at which addresses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from oomdoctor.model.snapshot import Action

_FIRST_ADDRESS = 2**62  # Far from any recorded address.


@dataclass(frozen=True)
class Supply:
    """The memory that the allocator can get. None is no bound."""

    budget: int | None = None
    """The driver refuses to go past this."""
    limit: int | None = None
    """The process's own cap, from a memory fraction. The allocator checks it before it asks the driver."""
    capacity: int | None = None
    """The card's total, by which expandable segments reserve addresses."""
    as_recorded: bool = False
    """Memory outside the allocator varies, so what the run is known to have had at a step is granted there too."""


class SegmentEvent(NamedTuple):
    step: int
    action: int
    size: int


@dataclass
class Driver:
    supply: Supply = field(default_factory=Supply)
    recorded_addresses: Mapping[int, int] = field(default_factory=dict)
    """By step, where the run got new memory."""
    known_room: Sequence[int] = ()
    """By step, the most that the run had reserved from then on."""
    descending: bool = True
    """New segments tend to lie below the earlier ones."""
    step: int = 0
    reserved: int = 0
    peak_reserved: int = 0
    refusals: int = 0
    events: list[SegmentEvent] = field(default_factory=list)
    _last_address: int = _FIRST_ADDRESS

    def take(self, action: Action, size: int) -> bool:
        total, budget = self.reserved + size, self.supply.budget
        if (
            budget is not None
            and total > budget
            and not (self.supply.as_recorded and total <= self.known_room[self.step])
        ):
            self.refusals += 1
            return False
        self.reserved = total
        self.peak_reserved = max(self.peak_reserved, total)
        self.events.append(SegmentEvent(self.step, action, size))
        return True

    def give_back(self, action: Action, size: int) -> None:
        self.reserved -= size
        self.events.append(SegmentEvent(self.step, action, size))

    def place(self, size: int) -> int:
        """An address for a new segment. Only its order among the others matters, so overlaps do no harm."""
        nearby = self._last_address + (-size if self.descending else size)
        self._last_address = self.recorded_addresses.get(self.step, nearby)
        return self._last_address
