"""What the iterations show: their growth, and how the failing one differs from the last good one."""

from collections import Counter

from oomdoctor.analysis.facts import Facts
from oomdoctor.analysis.outlook import ALIKE
from oomdoctor.model.diagnosis import IterationSummary, SiteGrowth
from oomdoctor.model.frames import Frame, Stack, answerable_frame
from oomdoctor.units import format_bytes

MAX_SITES = 5


def summarise_iterations(facts: Facts) -> IterationSummary | None:
    if not len(facts.iterations):
        return None
    rates: Counter[Frame | None] = Counter()
    examples: dict[Frame | None, Stack] = {}
    for trend in facts.survivors.trends:
        if trend.ongoing:
            stack = facts.calls.frames[trend.stack]
            rates[answerable_frame(stack)] += trend.per_iteration
            examples.setdefault(answerable_frame(stack), stack)
    growth = rates.total()
    room = facts.room
    can_project = growth and not facts.failure and room.free is not None
    return IterationSummary(
        count=len(facts.iterations),
        found_by=facts.iterations.found_by,
        growth=growth,
        growth_by_site=[
            SiteGrowth(site=facts.calls.site(examples[line]), bytes_per_iteration=rate)
            for line, rate in rates.most_common(MAX_SITES)
        ],
        left=max(0, room.usable - room.allocated) // growth if can_project else None,
        difference=_difference(facts) if facts.failure and facts.failure.oom else None,
    )


def _difference(facts: Facts) -> str:
    outlook, room = facts.outlook, facts.room
    if not (precedent := outlook.precedent):
        return "No earlier iteration in the history made this allocation."
    if precedent.outrun:
        return "This iteration is longer: it has made this allocation more often than the last good one did."
    more = room.allocated - (precedent.level - precedent.requested)
    held = f"{format_bytes(abs(more))} {'more' if more >= 0 else 'less'} was in use" if more else "as much was in use"
    if 1 / ALIKE <= outlook.scale <= ALIKE:
        return f"The last good iteration made the same request here; this time {held}."
    sizes = f"{format_bytes(precedent.requested)} here, against {format_bytes(room.requested)} now"
    return f"The last good iteration asked for {sizes}, and this time {held}."
