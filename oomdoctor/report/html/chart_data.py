"""What the page's scripts draw, as plain data."""

from typing import Any

from oomdoctor.model.diagnosis import Diagnosis
from oomdoctor.model.exhibits import MANY_SITES, Call, Exhibits, Timeline
from oomdoctor.report import wording
from oomdoctor.report.printable import printable


def timeline_data(diagnosis: Diagnosis, exhibits: Exhibits, timeline: Timeline) -> dict[str, Any]:
    blamed = _blamed_place(diagnosis)
    by_site = []
    for number, band in enumerate(timeline.by_site):
        location = None if band.site == MANY_SITES else exhibits.sites[band.site].location
        name = "other lines" if band.site == MANY_SITES else wording.site_name(location)
        is_blamed = location is not None and (location.file, location.line) == blamed
        colour = "unattributed" if band.site == MANY_SITES else "blamed" if is_blamed else f"series-{number}"
        by_site.append({"name": printable(name), "colour": colour, "sizes": band.sizes})
    by_kind = [
        {"name": wording.account_name(band.kind, diagnosis), "colour": band.kind, "sizes": band.sizes}
        for band in timeline.by_kind
    ]
    return {
        "moments": timeline.moments,
        "seconds": timeline.seconds,
        "reserved": timeline.reserved,
        "capacity": diagnosis.figures.capacity,
        "limit": diagnosis.figures.limit,
        "iterations": timeline.iterations,
        "iterationStride": timeline.iteration_stride,
        "failures": timeline.failures,
        "moment": timeline.moment,
        "detailFrom": timeline.detail_from,
        "stacks": {"site": by_site, "kind": by_kind},
    }


def flame_data(diagnosis: Diagnosis, calls: list[Call]) -> list[list[Any]]:
    """One row a call: its parent, function, place, role and bytes."""
    blamed = _blamed_place(diagnosis)
    rows = []
    for call in calls:
        if not call.file:
            rows.append([call.parent, wording.NO_STACK_NAME, "", "library", call.bytes])
            continue
        role = "blamed" if (call.file, call.line) == blamed else "user" if call.is_user else "library"
        place = f"{wording.short_file(call.file)}:{call.line}"
        rows.append([call.parent, printable(call.function), printable(place), role, call.bytes])
    return rows


def _blamed_place(diagnosis: Diagnosis) -> tuple[str, int] | None:
    site = diagnosis.findings[0].site if diagnosis.findings and diagnosis.cause != "none" else None
    return (site.file, site.line) if site else None
