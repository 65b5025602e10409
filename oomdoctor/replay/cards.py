"""The smallest card on which a replay fits."""

from oomdoctor.model.manifest import Card
from oomdoctor.replay.driver import Room
from oomdoctor.replay.replayer import Replayer
from oomdoctor.replay.settings import Settings
from oomdoctor.units import GIB

CARD_SIZES = tuple(gib * GIB for gib in (2, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 140, 180, 192, 288))
# The CUDA context, the libraries, and what a card lacks of its nominal size.
USUAL_OVERHEAD = GIB


def card_overhead(card: Card | None) -> int:
    """The memory to leave outside the allocator: the process's own, where a bundle shows that to be above the usual."""
    if card is None or card.integrated or card.capacity is None or card.free is None or card.reserved is None:
        return USUAL_OVERHEAD
    neighbours = sum(other.bytes or 0 for other in card.others)
    return max(card.capacity - card.free - card.reserved - neighbours, USUAL_OVERHEAD)


def smallest_card(replayer: Replayer, settings: Settings) -> int | None:
    """Replays on each size that could hold the live tensors, since more room does not always fragment less."""
    overhead = card_overhead(replayer.card)
    for size in CARD_SIZES:
        if size - overhead >= replayer.workload.peak_requested:
            room = Room(budget=size - overhead, capacity=size)
            if replayer.run(settings, room).refused is None:
                return size
    return None
