"""A per-process cap was hit while the card had room."""

from oomdoctor.analysis.facts import Facts
from oomdoctor.causes.verdict import Verdict
from oomdoctor.model.diagnosis import Finding, RuledOut
from oomdoctor.units import format_bytes


def examine(facts: Facts) -> Verdict | RuledOut | None:
    room = facts.room
    if not room.requested or room.free is None:
        return None
    figures = f"{format_bytes(room.free)} free for a request of {format_bytes(room.requested)}"
    if not room.refused_with_room:
        return RuledOut(cause="limit", reason=f"The card itself had only {figures}.")
    if room.limit is None:
        summary = f"The request was refused although the card had {figures}: this process seems to be capped."
        evidence = [f"The allocator stopped at {format_bytes(room.reserved)} reserved. No cap is recorded."]
    else:
        summary = f"This process is capped at {format_bytes(room.limit)}, though the card had {figures}."
        evidence = [f"The cap is {room.limit / room.card:.0%} of the card; {format_bytes(room.reserved)} was reserved."]
    finding = Finding(
        cause="limit",
        confidence="medium" if room.limit is None else "high",
        summary=summary,
        bytes=room.free,
        evidence=evidence,
    )
    return Verdict(finding, facts.outlook.is_enough(room.free + room.reserved - room.usable) is not False, room.free)
