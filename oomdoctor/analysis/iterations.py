"""Where the program's iterations begin.

An iteration begins when the driving code comes back to a call of the model that it has already made. A loop
over layers does not count: either it lies inside that call, or it is known as an inner loop by its marks.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from oomdoctor.analysis.history import History
from oomdoctor.analysis.purposes import Purpose
from oomdoctor.analysis.visits import Visits, find_visits
from oomdoctor.model.snapshot import Annotation, Ints, Mask

# A call that runs through no more than this share of the layers is a block of the model, not the model.
_BLOCK_SHARE = 1 / 4
# Without stacks, a size that recurs this often and this evenly marks a loop...
_MIN_RECURRENCES = 3
_MAX_GAP_SPREAD = 0.2
# ...over steps, if each round frees this share of what it allocates. A forward pass keeps more than that.
_MIN_FREED_SHARE = 0.6


@dataclass(frozen=True)
class Iterations:
    starts: Ints
    """The event at which each iteration after the first began. The first also holds the program's set-up."""
    found_by: Literal["optimizer", "repetition"]
    visits: Visits

    def __len__(self) -> int:
        """The number of complete iterations."""
        return len(self.starts)

    def number(self, moments: Ints) -> Ints:
        return np.searchsorted(self.starts, moments, side="right")

    def start_of(self, number: int) -> int:
        return int(self.starts[number - 1]) if number > 0 else 0


def find_iterations(history: History, annotations: list[Annotation]) -> Iterations:
    visits = find_visits(history)
    by_optimizer = _after_optimizer_steps(history, visits, annotations)
    by_repetition = _by_position(history, visits) if history.has_frames else _by_size(history, visits)
    # Optimizer steps miss validation passes and micro-batches, and come twice a round with two optimizers.
    agree = len(by_optimizer) == len(by_repetition) and bool(np.all(by_optimizer <= by_repetition))
    if len(by_optimizer) and (agree or not len(by_repetition) or not history.has_frames):
        return Iterations(by_repetition if agree else by_optimizer, "optimizer", visits)
    return Iterations(by_repetition, "repetition", visits)


def is_optimizer_step(note: Annotation) -> bool:
    return note.name.startswith("Optimizer.step")


def _after_optimizer_steps(history: History, visits: Visits, annotations: list[Annotation]) -> Ints:
    device = history.device
    ends = [
        note.time_us
        for note in annotations
        if is_optimizer_step(note) and not note.is_start and note.device == device.index
    ]
    births = history.lifetimes.born[visits.rows]
    following = np.unique(np.searchsorted(device.events.time_us[births], ends, side="right"))
    return np.asarray(births[following[(following > 0) & (following < len(births))]], np.int64)


def _by_position(history: History, visits: Visits) -> Ints:
    anchors = visits.enters_model | _trailing_loop(history, visits)
    inner = _blocks_of_a_model(history, visits)
    starts = _cut(history, visits, anchors, inner)
    if unrolled := _consumed_by_a_later_backward(history, visits, visits.start[starts]) - inner:
        starts = _cut(history, visits, anchors, inner | unrolled)
    return visits.start[starts]


def _cut(history: History, visits: Visits, anchors: Mask, inner: set[int]) -> Ints:
    """The visits that begin iterations. An inner position comes round only after a backward pass."""
    backward_count = np.cumsum(visits.purpose == Purpose.BACKWARD).tolist()
    ranks_of_positions = _source_order(history)
    rank = ranks_of_positions[visits.position]
    rank[np.isin(visits.purpose, (Purpose.BACKWARD, Purpose.OPTIMIZER_STATE, Purpose.OPTIMIZER_TEMPORARY))] = 2**62
    ranks = rank.tolist()
    starts: list[int] = []
    seen: dict[int, int] = {}
    usual: set[int] = set()
    openers: set[int] = set()
    last = 0
    for visit, position in zip(np.flatnonzero(anchors).tolist(), visits.position[anchors].tolist(), strict=True):
        since = seen.get(position)
        if since is not None and position in inner and backward_count[since] == backward_count[visit]:
            since = None
        elif since is None and seen and position in openers and visits.enters_model[visit]:
            since = last  # The main loop resumes after an interlude, as training does after validation.
        elif since is None and usual and position not in usual and usual <= seen.keys():
            since = last if backward_count[last] < backward_count[visit] else None  # An interlude follows a step.
        if since is not None:
            start = _top_of_the_loop(ranks, since, visit, position in seen)
            starts.append(start)
            usual = {each for each, when in seen.items() if when < start}
            if backward_count[start] > backward_count[starts[-2] if len(starts) > 1 else 0] and usual:
                openers.add(min(usual, key=ranks_of_positions.__getitem__))
            seen = {each: when for each, when in seen.items() if when >= start}
        seen[position] = last = visit
    return np.array(starts, np.int64)


def _top_of_the_loop(ranks: list[int], since: int, visit: int, has_come_round: bool) -> int:
    """A loop's body begins at its topmost line, which may lie before the call of the model."""
    if has_come_round:
        return min(range(visit, since, -1), key=ranks.__getitem__)
    while visit - 1 > since + 1 and ranks[visit - 1] < ranks[visit]:
        visit -= 1
    return visit


def _source_order(history: History) -> Ints:
    """For each position, its rank in the order of the source: by line, outermost frame first."""
    lines = [[frame.line for frame in reversed(frames)] for frames in history.calls.position_frames]
    order = sorted(range(len(lines)), key=lambda position: (lines[position], history.calls.enters_model[position]))
    return np.argsort(order)


def _trailing_loop(history: History, visits: Visits) -> Mask:
    """The visits of a loop that calls no model, if the history ends inside one."""
    none = np.zeros(len(visits), bool)
    model_calls = np.flatnonzero(visits.enters_model)
    direct = visits.purpose == Purpose.DIRECT
    direct[: model_calls[-1] if len(model_calls) else 0] = False
    order = np.flatnonzero(direct)
    positions = visits.position[order]
    if not len(order):
        return none
    counts = np.bincount(positions)
    repeated = np.flatnonzero(counts[positions] > 1)
    if not len(repeated):
        return none
    rounds = np.flatnonzero(positions == positions[repeated[-1]])
    body = positions[rounds[-2] + 1 : rounds[-1] + 1]
    has_ended = len(positions) - 1 - rounds[-1] >= len(body)
    trains = bool((visits.purpose[order[rounds[0]] : order[rounds[-1]]] == Purpose.BACKWARD).any())
    if (has_ended and not trains) or (
        len(rounds) <= _parameter_count(history, visits, order[rounds[0]]) and not trains
    ):
        return none
    return np.asarray(direct & np.isin(visits.position, body), bool)


def _parameter_count(history: History, visits: Visits, loop_start: int) -> int:
    """A loop with no more rounds than there are parameters may be one over the parameters or the layers."""
    if history.weights.any():
        return int(np.count_nonzero(history.weights))
    older = history.alive & (history.lifetimes.born < visits.start[loop_start])
    return int(np.bincount(history.lifetimes.stack[older], minlength=2)[1:].max())


def _blocks_of_a_model(history: History, visits: Visits) -> set[int]:
    """Positions from which the driving code itself calls one layer after another."""
    layer_calls = history.position[visits.rows][history.calls.weighted_layer[history.lifetimes.stack[visits.rows]]]
    size = len(history.calls.enters_model)
    calls, rounds = np.bincount(layer_calls, minlength=size), np.bincount(visits.position, minlength=size)
    # The first matrix product also allocates a workspace.
    within_one_pass = (calls > 0) & (calls - 1 <= history.layer_count)
    return set(np.flatnonzero(within_one_pass & (calls - 1 <= rounds * history.layer_count * _BLOCK_SHARE)).tolist())


def _consumed_by_a_later_backward(history: History, visits: Visits, starts: Ints) -> set[int]:
    """Positions whose results a backward pass frees rounds later: the time steps or chunks of one training step."""
    lifetimes = history.lifetimes
    rows = visits.rows[history.made_for(Purpose.FORWARD, Purpose.DIRECT)[visits.rows]]
    rows = rows[lifetimes.died[rows] < history.end]
    born, died = (np.searchsorted(starts, times[rows], side="right") for times in (lifetimes.born, lifetimes.died))
    rows = rows[died > born]
    if not len(rows):
        return set()
    consumed = history.died_in_backward(rows)
    position, size = history.position[rows], lifetimes.size[rows]
    in_backward, in_all = np.bincount(position, weights=size * consumed), np.bincount(position, weights=size)
    if not (unrolled := set(np.flatnonzero(2 * in_backward > in_all).tolist())):
        return set()
    # The rest of that inner loop's body may keep nothing for backward, and still comes round with it.
    passes = np.cumsum(visits.purpose == Purpose.BACKWARD)
    pairs, counts = np.unique(passes * len(history.calls.enters_model) + visits.position, return_counts=True)
    earlier = pairs // len(history.calls.enters_model) < passes[-1]
    return unrolled | set((pairs[(counts > 1) & earlier] % len(history.calls.enters_model)).tolist())


def _by_size(history: History, visits: Visits) -> Ints:
    """With no stacks at all, the rarest size that recurs evenly through the history's second half."""
    lifetimes, rows = history.lifetimes, visits.rows
    sizes = lifetimes.requested[rows]
    values, counts = np.unique(sizes[len(sizes) // 2 :], return_counts=True)
    for size in values[np.argsort(counts, kind="stable")][np.sort(counts) >= _MIN_RECURRENCES - 1][:32]:
        at = np.flatnonzero(sizes == size)
        gaps = np.diff(at)[-max(2, len(at) // 2) :]
        if len(at) < _MIN_RECURRENCES or gaps.std() > _MAX_GAP_SPREAD * gaps.mean():
            continue
        last_round = rows[at[-2] : at[-1]]
        freed = lifetimes.size[last_round][lifetimes.died[last_round] < history.end].sum()
        if len(rows) - at[-1] <= 2 * gaps.mean() and freed >= _MIN_FREED_SHARE * lifetimes.size[last_round].sum():
            return _at_troughs(history, lifetimes.born[rows[at]])
    return np.zeros(0, np.int64)


def _at_troughs(history: History, marks: Ints) -> Ints:
    """Least is allocated between two steps."""
    spans = zip(marks[:-1].tolist(), marks[1:].tolist(), strict=True)
    return np.array([low + 1 + history.allocated[low + 1 : high + 1].argmin() for low, high in spans], np.int64)
