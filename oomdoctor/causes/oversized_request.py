"""One request, or the few of one operation, is out of all proportion to the card and to the rest of the run."""

from dataclasses import dataclass

import numpy as np

from oomdoctor.analysis.facts import Facts
from oomdoctor.analysis.purposes import Purpose
from oomdoctor.analysis.shapes import Broadcast, Pairs, Samples, find_broadcast, find_pairs, find_samples
from oomdoctor.causes import thresholds
from oomdoctor.causes.verdict import Verdict
from oomdoctor.model.diagnosis import Finding, RuledOut
from oomdoctor.model.frames import answerable_frame
from oomdoctor.model.snapshot import Mask
from oomdoctor.units import format_bytes

# An operation needs its input beside its output, and as a rule they are of like size.
_COPIES_AT_ONCE = 2


@dataclass
class OversizedVerdict(Verdict):
    broadcast: Broadcast | None
    pairs: Pairs | None
    samples: Samples | None
    earlier_size: int | None
    """The most that this same operation had asked for before, if that was far less."""
    fitting_share: float
    """An upper bound on the share of the request that would fit."""


def examine(facts: Facts) -> Verdict | RuledOut | None:
    room = facts.room
    if not room.requested:
        return None
    burst = _burst(facts)
    total = room.requested + facts.bytes_of(burst)
    if not _is_out_of_proportion(facts, burst, total):
        share = f"{room.requested / room.card:.0%}" if 100 * room.requested >= room.card else "under 1%"
        reason = f"The request of {format_bytes(room.requested)} is {share} of the card."
        return RuledOut(cause="oversized_request", reason=reason)

    operands = facts.training.operands
    broadcast = find_broadcast(room.requested, operands)
    pairs = None if broadcast else find_pairs(room.requested, operands)
    samples = None if broadcast or pairs else find_samples(room.requested, operands)
    spare = room.usable - (room.wanted - total)
    exceeds_card = room.requested > room.card
    verdict = OversizedVerdict(
        finding=Finding(
            cause="oversized_request",
            confidence="high" if exceeds_card and (room.capacity or total > 2 * room.allocated) else "medium",
            summary=_summary(facts, total),
            bytes=total,
            site=facts.calls.site(facts.failing_stack),
        ),
        leads=exceeds_card or max(room.wanted, facts.outlook.needed or 0) > room.usable,
        weight=float("inf") if exceeds_card else total,
        broadcast=broadcast,
        pairs=pairs,
        samples=samples,
        earlier_size=_earlier_size(facts),
        fitting_share=min(1.0, max(0, spare) / max(total, _COPIES_AT_ONCE * room.requested)),
    )
    verdict.finding.evidence = _evidence(facts, verdict)
    return verdict


def _burst(facts: Facts) -> Mask:
    """The large live tensors that the failing line has just made."""
    lifetimes, calls = facts.lifetimes, facts.calls
    large = facts.alive_in("activations") & (lifetimes.size * thresholds.OUTLIER_RATIO >= facts.room.requested)
    line = answerable_frame(calls.frames[facts.failing_stack_index])
    stacks = [
        stack for stack in np.unique(lifetimes.stack[large]).tolist() if answerable_frame(calls.frames[stack]) == line
    ]
    return large & np.isin(lifetimes.stack, stacks)


def _is_out_of_proportion(facts: Facts, burst: Mask, total: int) -> bool:
    room, lifetimes = facts.room, facts.lifetimes
    if room.requested >= thresholds.OVERSIZED_SHARE * room.card:
        return True
    if room.requested < thresholds.OUTLIER_SHARE * room.card or facts.phase in ("loading", "optimizer_step"):
        return False
    working = facts.history.traced & facts.history.made_for(Purpose.FORWARD, Purpose.BACKWARD, Purpose.DIRECT)
    before = working & ~facts.history.alive & (lifetimes.born < facts.iterations.start_of(len(facts.iterations)))
    if before.any():
        return room.requested >= thresholds.OUTLIER_RATIO * _largest_in_loop(facts, before)
    return bool(np.count_nonzero(burst) < thresholds.BURST_BLOCKS and total >= thresholds.BURST_SHARE * room.card)


def _largest_in_loop(facts: Facts, before: Mask) -> int:
    """The first iteration also holds the program's set-up, such as loading a dataset, so leave it out if possible."""
    later = before & (facts.lifetimes.born >= facts.iterations.start_of(1))
    return int(facts.lifetimes.size[later if later.any() else before].max())


def _earlier_size(facts: Facts) -> int | None:
    calls, lifetimes = facts.calls, facts.lifetimes
    failing = calls.frames[facts.failing_stack_index]
    # Inside a model it is the same operation whichever line called the model.
    inner = len(failing) - len(calls.position_frames[calls.position[facts.failing_stack_index]])
    same = [
        index
        for index, stack in enumerate(calls.frames)
        if failing and stack[: inner or None] == failing[: inner or None]
    ]
    before = facts.history.traced & (lifetimes.born < facts.iterations.start_of(len(facts.iterations)))
    size = int(lifetimes.requested[before & np.isin(lifetimes.stack, same)].max(initial=0))
    return size if 0 < size * thresholds.OUTLIER_RATIO <= facts.room.requested else None


def _summary(facts: Facts, total: int) -> str:
    room = facts.room
    who = "One operation's backward pass" if facts.phase == "backward" else "One operation"
    card = f"the {format_bytes(room.card)} card" if room.capacity else f"the {format_bytes(room.card)} within reach"
    if room.requested > room.card:
        return f"{who} asked for {format_bytes(room.requested)} at once, more than {card}."
    beside = (
        f", on top of {format_bytes(total - room.requested)} that it had just taken" if total > room.requested else ""
    )
    return f"{who} asked for {format_bytes(room.requested)} of {card}{beside}."


def _evidence(facts: Facts, verdict: OversizedVerdict) -> list[str]:
    room = facts.room
    size = format_bytes(room.requested)
    evidence = []
    if broadcast := verdict.broadcast:
        left, right = broadcast.left, broadcast.right
        shapes = f"{left.name} {left.shape} and {right.name} {right.shape}"
        evidence.append(f"{shapes} broadcast to {list(broadcast.shape)}, which is {size}.")
    elif pairs := verdict.pairs:
        of = f"rows of {pairs.operand.name} {pairs.operand.shape}" if pairs.operand else "items, if it is float32"
        evidence.append(f"{size} is a {list(pairs.shape)} tensor: an entry for every pair of {of}.")
    elif samples := verdict.samples:
        # Inside a library the first axis may as well be tokens or pixels.
        unit = "samples" if samples.operand.in_user_code else "rows"
        sentence = f"{size} is {samples.count} {unit} of {format_bytes(samples.each)}"
        if verdict.earlier_size and verdict.earlier_size % samples.each == 0:
            sentence += f"; this operation ran with {verdict.earlier_size // samples.each} before"
        evidence.append(f"{sentence}; at most about {int(samples.count * verdict.fitting_share)} fit.")
    if verdict.earlier_size and not verdict.samples:
        times = room.requested / verdict.earlier_size
        evidence.append(f"That is {times:,.0f} times the {format_bytes(verdict.earlier_size)} it asked for before.")
    if facts.autograd_node:
        evidence.append(f"The request came from the backward node {facts.autograd_node}.")
    evidence.append(f"{format_bytes(room.allocated)} was allocated at the time.")
    return evidence
