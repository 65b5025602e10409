"""The allocations that have outlived the iteration that made them, and whether they pile up."""

from dataclasses import dataclass

import numpy as np

from oomdoctor.analysis.history import History
from oomdoctor.analysis.iterations import Iterations
from oomdoctor.analysis.lifetimes import BEFORE_HISTORY
from oomdoctor.analysis.purposes import Purpose
from oomdoctor.model.snapshot import Ints, Mask

_MAX_SAMPLES = 256  # Iteration starts at which each stack's level is measured.
_MIN_GENERATIONS = 3  # Two of a thing are the old one and the new; three are a trend.
_MIN_SWELLING_STEPS = 0.7  # A re-concatenated tensor is larger after most steps; a batch of random length is not.
_MIN_PILE = 8  # Blocks from one stack that count as a pile when no history shows them arrive.
_SET_UP = (Purpose.WEIGHTS, Purpose.MODEL_COPY, Purpose.LOADED, Purpose.OPTIMIZER_STATE, Purpose.COMMUNICATION)


@dataclass(frozen=True)
class Trend:
    """The growing remains of one stack."""

    stack: int
    bytes: int
    per_iteration: int
    iterations: int
    """Over how many it built up, those before the history included."""
    swells: bool
    """One tensor is replaced by a larger one, rather than more being added."""
    ongoing: bool
    observed: bool
    """The history shows it rise. Otherwise it is inferred from the number of like blocks."""


@dataclass(frozen=True)
class Survivors:
    """The masks are over the rows of `Lifetimes`, and true only for those that are alive."""

    earlier: Mask
    """Made by code that has come round again since."""
    rising: Mask
    one_off: Mask
    """Made before this iteration, by code that ran in no other."""
    trends: list[Trend]
    """Largest first."""


def find_survivors(history: History, iterations: Iterations) -> Survivors:
    lifetimes = history.lifetimes
    started = iterations.start_of(len(iterations))
    old = history.alive & (lifetimes.born < started)
    in_loop = _loop_positions(history, iterations)[history.position]
    in_loop &= history.purpose != Purpose.NO_FRAMES if history.has_frames else history.traced

    trends = _observed_trends(history, iterations, old & in_loop) if len(iterations) else []
    rising = old & in_loop & np.isin(lifetimes.stack, [trend.stack for trend in trends])
    untraced = history.alive & (lifetimes.born == BEFORE_HISTORY) & ~rising
    piles, piled = _inferred_trends(history, iterations, untraced)
    rising |= piled
    working = ~history.made_for(*_SET_UP, Purpose.KV_CACHE) & ~history.weights
    return Survivors(
        earlier=rising | (old & in_loop & working),
        rising=rising,
        one_off=old & ~in_loop & ~rising & working & history.made_for(Purpose.DIRECT, Purpose.FORWARD)
        if len(iterations)
        else _made_before_the_model_ran(history, iterations) & ~rising & working,
        trends=sorted(trends + piles, key=lambda trend: -trend.bytes),
    )


def _loop_positions(history: History, iterations: Iterations) -> Mask:
    """By position, whether it allocated in more than one iteration. One that ran before the history counts too."""
    visits, size = iterations.visits, len(history.calls.enters_model)
    pairs = np.unique(iterations.number(visits.start) * size + visits.position)
    count = np.bincount(pairs % size, minlength=size)
    if len(iterations):
        count[np.unique(history.position[history.lifetimes.born == BEFORE_HISTORY])] += 1
    return count > 1


def _made_before_the_model_ran(history: History, iterations: Iterations) -> Mask:
    """In a first iteration: what was made directly before the model's input was."""
    visits, lifetimes = iterations.visits, history.lifetimes
    calls = np.flatnonzero(visits.enters_model)
    direct = history.alive & history.traced & history.made_for(Purpose.DIRECT)
    if not len(calls):
        return np.zeros(len(lifetimes), bool)
    before = np.flatnonzero(direct & (lifetimes.born < visits.start[calls[0]]))
    if not len(before):
        return np.zeros(len(lifetimes), bool)
    made_for_the_call = history.position == history.position[before[-1]]
    return direct & (lifetimes.born < visits.start[calls[0]]) & ~made_for_the_call


def _observed_trends(history: History, iterations: Iterations, survivors: Mask) -> list[Trend]:
    lifetimes = history.lifetimes
    numbers = np.unique(np.linspace(0, len(iterations) - 1, _MAX_SAMPLES).round().astype(np.int64))
    marks = iterations.starts[numbers]
    stacks = np.unique(lifetimes.stack[survivors])
    slot = np.full(len(history.calls.frames), -1)
    slot[stacks] = np.arange(len(stacks))
    known = history.traced | (history.purpose != Purpose.NO_FRAMES)
    rows = np.flatnonzero((slot[lifetimes.stack] >= 0) & (lifetimes.born < marks[-1]) & known)
    which = slot[lifetimes.stack[rows]]
    arrives = np.searchsorted(marks, lifetimes.born[rows], side="right")
    leaves = np.searchsorted(marks, lifetimes.died[rows], side="right")

    def levels(amounts: Ints) -> Ints:
        cells, width = len(stacks) * (len(marks) + 1), len(marks) + 1
        change = np.bincount(which * width + arrives, amounts, cells) - np.bincount(
            which * width + leaves, amounts, cells
        )
        return np.cumsum(change.reshape(-1, width), axis=1)[:, :-1].astype(np.int64)

    counts, sizes = levels(np.ones(len(rows), np.int64)), levels(lifetimes.requested[rows])
    last_active = np.zeros(len(stacks), np.int64)
    np.maximum.at(last_active, which, arrives)
    alive_bytes = np.bincount(slot[lifetimes.stack[survivors]], lifetimes.size[survivors])

    trends = []
    for index, stack in enumerate(stacks.tolist()):
        window = slice(int(np.argmax(counts[index] > 0)), int(last_active[index]) + 1)
        purpose = history.calls.purpose[stack]
        piles_up = _keeps_rising(counts[index, window], _MIN_GENERATIONS - 1 if purpose in _SET_UP else 1)
        swells = not piles_up and purpose != Purpose.KV_CACHE and _swells(sizes[index, window])
        if not (piles_up or swells):
            continue
        level, number = sizes[index, window], numbers[window]
        rate = max(1, int((level[-1] - level[0]) / (number[-1] - number[0])))
        gap = int(np.diff(np.flatnonzero(np.diff(level, prepend=0) > 0)).max(initial=1))
        trends.append(
            Trend(
                stack=stack,
                bytes=int(alive_bytes[index]),
                per_iteration=rate,
                iterations=max(2, round(level[-1] / rate)),
                swells=swells,
                ongoing=len(marks) - window.stop <= gap,
                observed=True,
            )
        )
    return trends


def _keeps_rising(level: Ints, min_rises: int) -> bool:
    """Whether new highs still come at their usual pace. A bounded queue's stop, and so do those of a sawtooth."""
    highs = np.flatnonzero(level[1:] > np.maximum.accumulate(level)[:-1]) + 1
    if len(highs) < min_rises or level[-1] < level.max():
        return False
    if len(highs) == 1:  # One step up is warm-up, unless there has been no time for another.
        return len(level) == 2
    return bool(len(level) - 1 - highs[-1] <= np.diff(highs).max())


def _swells(level: Ints) -> bool:
    steps = np.diff(level)
    return len(steps) >= _MIN_GENERATIONS and steps.min() >= 0 and bool(np.mean(steps > 0) >= _MIN_SWELLING_STEPS)


def _inferred_trends(history: History, iterations: Iterations, untraced: Mask) -> tuple[list[Trend], Mask]:
    """Live blocks keep their stacks after their events have left the history, so their number still tells."""
    lifetimes = history.lifetimes
    candidates = history.alive & history.made_for(Purpose.DIRECT, Purpose.FORWARD) & ~history.weights
    counts = np.bincount(lifetimes.stack[candidates], minlength=len(history.calls.frames))
    untraced = untraced & candidates
    trends, piled = [], np.zeros(len(lifetimes), bool)
    for stacks, passes in _piles(history, counts, np.unique(lifetimes.stack[untraced]).tolist()):
        for stack in stacks:
            rows = np.flatnonzero(untraced & (lifetimes.stack == stack))
            rows = rows[: counts[stack] - counts[stack] // passes]  # The latest pass may still be running.
            if _is_a_queue(history, iterations, stack) or not len(rows):
                continue
            piled[rows] = True
            size = int(lifetimes.size[rows].sum())
            trends.append(Trend(stack, size, size // (passes - 1), passes - 1, False, ongoing=True, observed=False))
    return trends, piled


def _piles(history: History, counts: Ints, stacks: list[int]) -> list[tuple[list[int], int]]:
    """Groups of stacks whose live blocks are too many for one pass, each with the number of passes."""
    calls = history.calls
    results = [stack for stack in stacks if calls.purpose[stack] == Purpose.DIRECT]
    piles = []
    for position in np.flatnonzero(calls.enters_model).tolist():
        inside = [stack for stack in stacks if calls.position[stack] == position]
        beside = [stack for stack in results if _is_beside(history, stack, position) and counts[stack] > 1]
        results = [stack for stack in results if stack not in beside]
        after = [counts[stack] for stack in beside if _line_beside(history, stack, position) >= 0]
        # A loss or a prediction is made once a pass; a layer's output at most once for each layer.
        if after and max(after) >= _MIN_GENERATIONS and (inside or max(after) >= _MIN_PILE):
            passes = int(max(after))
            piles.append(([stack for stack in inside + beside if counts[stack] >= passes - 1], passes))
        elif crowded := [stack for stack in inside if counts[stack] > max(_MIN_PILE, 4 * history.layer_count)]:
            if history.layer_count and not any(counts[stack] == 1 for stack in inside):
                piles.append((inside + beside, max(2, int(counts[inside].min()))))
            elif history.layer_count and history.traced.any() and len(crowded) == 1:
                piles.append((crowded, int(counts[crowded[0]])))
    return piles


def _is_beside(history: History, stack: int, position: int) -> bool:
    """Whether a direct allocation comes from a function that is also on the way to this call of the model."""
    own, call = history.calls.frames[stack][::-1], history.calls.position_frames[position][::-1]
    shared = next((depth for depth, pair in enumerate(zip(own, call, strict=False)) if pair[0] != pair[1]), None)
    return shared is None or (own[shared].file, own[shared].function) == (call[shared].file, call[shared].function)


def _line_beside(history: History, stack: int, position: int) -> int:
    """How many lines after the call of the model it stands in that function."""
    own, call = history.calls.frames[stack][::-1], history.calls.position_frames[position][::-1]
    return next((a.line - b.line for a, b in zip(own, call, strict=False) if a != b), 0)


def _is_a_queue(history: History, iterations: Iterations, stack: int) -> bool:
    """The history shows this stack's blocks being kept for a while, and yet no rise: old ones make way for new."""
    if len(iterations) < _MIN_GENERATIONS:
        return False
    lifetimes = history.lifetimes
    kept = history.alive & history.traced & (lifetimes.stack == stack)
    return bool((lifetimes.born[kept] < iterations.start_of(len(iterations) - 1)).any())
