"""Finds iterations by where the driving code stood.

An iteration begins when that code comes back to a call of the model that it has already made. A loop over layers
does not count: either it lies inside that call, or it is known as an inner loop by its marks.
"""

import numpy as np

from oomdoctor.analysis.history import History
from oomdoctor.analysis.purposes import Purpose
from oomdoctor.analysis.visits import Visits
from oomdoctor.model.snapshot import Ints, Mask

# A call that runs through no more than this share of the layers is a block of the model, not the model.
_BLOCK_SHARE = 1 / 4
_ENDS_OF_A_STEP = (Purpose.BACKWARD, Purpose.OPTIMIZER_STATE, Purpose.OPTIMIZER_TEMPORARY)

Place = tuple[int, ...]
"""A position's line numbers, outermost frame first. They sort in the order of the source."""


def starts_by_position(history: History, visits: Visits) -> Ints:
    anchors = visits.enters_model | _trailing_loop(history, visits)
    inner = _blocks_of_a_model(history, visits)
    starts = _cut(history, visits, anchors, inner)
    if unrolled := _consumed_by_a_later_backward(history, visits, visits.start[starts]) - inner:
        starts = _cut(history, visits, anchors, inner | unrolled)
    return visits.start[starts]


def _cut(history: History, visits: Visits, anchors: Mask, inner: set[int]) -> Ints:
    """The visits that begin iterations. An inner position comes round only after a backward pass."""
    backward_count = np.cumsum(visits.purpose == Purpose.BACKWARD).tolist()
    lines = [tuple(frame.line for frame in reversed(frames)) for frames in history.calls.position_frames]
    ends_step = np.isin(visits.purpose, _ENDS_OF_A_STEP).tolist()
    places = [None if ends else lines[each] for each, ends in zip(visits.position.tolist(), ends_step, strict=True)]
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
            start = (
                _top_of_the_loop(places, since, visit) if position in seen else _top_of_the_call(places, since, visit)
            )
            starts.append(start)
            usual = {each for each, when in seen.items() if when < start}
            if backward_count[start] > backward_count[starts[-2] if len(starts) > 1 else 0] and usual:
                openers.add(min(usual, key=lines.__getitem__))
            seen = {each: when for each, when in seen.items() if when >= start}
        seen[position] = last = visit
    return np.array(starts, np.int64)


def _top_of_the_loop(places: list[Place | None], since: int, visit: int) -> int:
    """A loop's body begins at its topmost line, which may lie before the call of the model."""
    depth = len(places[visit] or ())
    lines = {each: place[:depth] for each in range(visit, since, -1) if (place := places[each]) is not None}
    start = min(lines, key=lines.__getitem__, default=visit)
    while start in lines and lines.get(start - 1) == lines[start]:
        start -= 1
    return start


def _top_of_the_call(places: list[Place | None], since: int, visit: int) -> int:
    """What was made since the last step or call is this call's input."""
    while visit - 1 > since and places[visit - 1] is not None:
        visit -= 1
    return visit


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
    if not trains and (has_ended or len(rounds) <= _parameter_count(history, visits, order[rounds[0]])):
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
