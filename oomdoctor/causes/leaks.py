"""What `retained_graph` and `growth` share: weighing a pile that earlier iterations left."""

import math

import numpy as np

from oomdoctor.analysis.facts import Facts
from oomdoctor.analysis.keeping_line import KeepingLine, find_keeping_line
from oomdoctor.analysis.outlook import ALIKE
from oomdoctor.analysis.piles import Pile
from oomdoctor.causes import thresholds
from oomdoctor.causes.verdict import Verdict, name_holder
from oomdoctor.model.diagnosis import Finding
from oomdoctor.model.site import Location
from oomdoctor.model.vocabulary import Cause, Confidence
from oomdoctor.units import counted, format_bytes


def is_notable(facts: Facts, pile: Pile) -> bool:
    if facts.failure:
        return pile.bytes >= thresholds.NOTABLE_SHARE * facts.room.usable or (
            pile.bytes > 0 and _is_all_that_changed(facts, pile)
        )
    least = max(thresholds.MIN_GROWTH_BYTES, thresholds.NOTABLE_SHARE * facts.room.allocated)
    if pile.holder and pile.holder.via == "cycle":
        return pile.bytes >= least and pile.iterations >= thresholds.GROWTH_ITERATIONS
    if not (pile.ongoing and pile.observed and pile.bytes >= least):
        return False
    # The dump may come after the last iteration has added its part too.
    from_its_stack = facts.history.alive & (facts.lifetimes.stack == pile.trends[0].stack)
    added_since = (from_its_stack & ~facts.survivors.rising).any()
    return bool(pile.iterations + added_since >= thresholds.GROWTH_ITERATIONS)


def removable_bytes(facts: Facts, pile: Pile) -> int:
    """What goes if the pile is no longer kept. A growing tensor's next, larger copy goes with it."""
    is_next_copy = pile.swells and facts.failing_stack_index == pile.trends[0].stack
    return pile.bytes + (facts.room.requested if is_next_copy else 0)


def weigh(facts: Facts, pile: Pile, cause: Cause, summary: str, evidence: list[str]) -> Verdict:
    frees, usable = removable_bytes(facts, pile), facts.room.usable
    leads = True
    if facts.failure:
        matters = frees >= thresholds.CULPRIT_SHARE * usable or _is_all_that_changed(facts, pile)
        leads = matters and facts.outlook.is_enough(frees) is not False
    finding = Finding(
        cause=cause,
        confidence=_confidence(facts, pile, leads and frees >= thresholds.CULPRIT_SHARE * usable),
        summary=summary,
        bytes=pile.bytes,
        evidence=_trend_evidence(facts, pile) + evidence + _watch_evidence(facts, pile),
        site=facts.site_of(pile.rows),
    )
    name_holder(finding, pile.holder)
    if line := keeping_line(facts, finding):
        finding.kept_at = Location(file=line.file, line=line.line, function="", source=line.source)
    # A pile that is still growing would soon take whatever another fix frees.
    least = max(thresholds.RUNAWAY_SHARE * usable, thresholds.CULPRIT_SHARE * facts.room.card)
    runaway = pile.ongoing and frees >= least
    return Verdict(
        finding, leads, math.inf if runaway and frees == _largest(facts) else frees * (2 if pile.ongoing else 1)
    )


def keeping_line(facts: Facts, finding: Finding) -> KeepingLine | None:
    return find_keeping_line(facts.incident.sources, finding.holder, finding.site) if finding.holder else None


def _largest(facts: Facts) -> int:
    return max(removable_bytes(facts, pile) for pile in (facts.piles.graphs, facts.piles.growing))


def _is_all_that_changed(facts: Facts, pile: Pile) -> bool:
    """The same work fitted before the pile had grown, and the cache cannot be blamed."""
    outlook = facts.outlook
    same_work = outlook.precedent is not None and outlook.scale <= ALIKE
    lasted = pile.ongoing and pile.iterations >= thresholds.GROWTH_ITERATIONS
    return same_work and lasted and pile.bytes >= max(thresholds.MIN_GROWTH_BYTES, facts.room.stranded // 2)


def _confidence(facts: Facts, pile: Pile, decisive: bool) -> Confidence:
    if not facts.failure:  # It may be a queue that is still filling.
        return "medium" if pile.iterations >= thresholds.LASTING_ITERATIONS else "low"
    if facts.piles.proven and decisive and _has_no_other_reading(facts, pile):
        return "high"
    return "medium" if decisive or facts.piles.proven else "low"


def _has_no_other_reading(facts: Facts, pile: Pile) -> bool:
    # A few like blocks that the history never saw arrive may be a buffer that was filled once.
    is_a_trend = pile.observed or pile is facts.piles.graphs or pile.iterations >= thresholds.TELLING_PILE
    # Graphs that pile up before any step has been taken may all be meant for the first one.
    may_be_one_step = pile is facts.piles.graphs and facts.before_first_step and facts.training.optimizers
    return is_a_trend and not may_be_one_step


def _trend_evidence(facts: Facts, pile: Pile) -> list[str]:
    if not pile.trends or pile.iterations < thresholds.GROWTH_ITERATIONS:
        return []
    rate, span = format_bytes(pile.bytes / pile.iterations), counted(pile.iterations, "iteration")
    if pile.swells:
        return [f"One tensor is replaced by a larger one again and again: +{rate} an iteration over about {span}."]
    blocks = counted(int(np.count_nonzero(pile.rows)), "block")
    if not pile.observed:
        return [f"{blocks} from the same lines are alive, too many for one pass: about {rate} from each of {span}."]
    older = pile.iterations > len(facts.iterations) + 1
    note = f" (the history shows the last {len(facts.iterations)})" if older else ""
    return [f"+{rate} on each of about {span}{note}, in {blocks} that are still alive."]


def _watch_evidence(facts: Facts, pile: Pile) -> list[str]:
    watch = facts.incident.watch
    floor = watch.allocated_low.get(facts.device.index, []) if watch else []
    if watch is None or len(floor) != len(watch.seconds) or len(floor) < 2 or 2 * (floor[-1] - floor[1]) < pile.bytes:
        return []  # The pile grew faster than the watcher looks.
    span = watch.seconds[-1] - watch.seconds[1]
    return [f"Over {span:,.0f} s the memory in use rose from {format_bytes(floor[1])} to {format_bytes(floor[-1])}."]
