"""How much memory the allocator had in the recorded run, and would have in another."""

from dataclasses import replace

from oomdoctor.analysis.failure import OomEvent
from oomdoctor.model.allocator import DRIVER_SLACK, SEGMENT_STEP, round_up, segment_size
from oomdoctor.model.manifest import Card
from oomdoctor.replay.driver import Room
from oomdoctor.replay.settings import Settings
from oomdoctor.replay.workload import Workload


def recorded_room(workload: Workload, settings: Settings, oom: OomEvent | None, card: Card | None) -> Room:
    """The budget is what was reserved plus what the driver had free: at the failure, or else at the capture."""
    capacity, limit = (card.capacity, card.limit) if card else (None, None)
    if oom:
        budget: int | None = _budget_at_failure(workload, settings, oom, cap_is_known=limit is not None)
    elif card and card.free is not None and card.reserved is not None:
        budget = card.free + card.reserved
    else:
        # A run that had to give cache back shows that it could get its peak, and not much more.
        budget = workload.peak_reserved if workload.was_squeezed and limit is None else None
    return Room(budget, limit, capacity, as_recorded=True)


def _budget_at_failure(workload: Workload, settings: Settings, oom: OomEvent, cap_is_known: bool) -> int:
    reserved, free = workload.last_reserved, oom.device_free
    refused = segment_size(oom.requested, settings.large_segment_size)
    if settings.expandable_segments:
        refused = round_up(refused, settings.large_segment_size)
    if free is not None and (free < refused or cap_is_known):
        return reserved + free
    if free is not None and free < refused + DRIVER_SLACK:
        return reserved + refused - SEGMENT_STEP
    # A cap of unknown size was hit. Count only on what the run is known to have got.
    return workload.peak_reserved if workload.peak_reserved < reserved + refused else reserved


def with_budget(recorded: Room, budget: int) -> Room:
    """A budget that the user chose stands in for the card and, where the run had one, for the cap."""
    capacity = recorded.capacity and max(recorded.capacity, budget)
    return Room(budget, budget if recorded.limit is not None else None, capacity)


def under_settings(room: Room, settings: Settings, recorded: Settings) -> Room:
    """Applies a change of `per_process_memory_fraction`. Where the card's size is unknown, the budget stands in."""
    fraction = settings.per_process_memory_fraction
    if fraction == recorded.per_process_memory_fraction:
        return room
    total = room.capacity or room.budget
    return replace(room, limit=int(fraction * total) if total and fraction < 1 else None)


def most_reservable(room: Room) -> int | None:
    return min((bound for bound in (room.budget, room.limit) if bound is not None), default=None)
