"""Measures what a fix saves: how much lower live bytes plus the request are at the point where the program failed.

A point is a visit to a line (its n-th), and a share of the allocations that follow before the next line is reached.
"""

import difflib
from dataclasses import dataclass, replace

from benchmarks.generated.draft import Remedy, Sizes
from benchmarks.generated.runner import Run
from benchmarks.generated.sizing import Bench


@dataclass(frozen=True)
class Visit:
    live_before: int
    cached_before: int
    live: list[int]
    """Live bytes after each of its allocations."""


def measure_saving(bench: Bench, sizes: Sizes, remedy: Remedy) -> int | None:
    """None where the fixed program never comes to that point."""
    faulty = bench.run(sizes, watcher="timeline")
    if faulty.finished:
        return faulty.peak_reserved - bench.run(sizes, remedy).peak_reserved
    failure = faulty.watched["at_failure"]
    before = faulty.watched["visits"][: failure["visits"]]
    line, done = before[-1]["line"], failure["allocations"] - before[-1]["allocations"]
    count = sum(visit["line"] == line for visit in before)

    roomy, is_about_cache = replace(sizes, card_mib=Sizes().card_mib), remedy.id in ("allocator_setting", "empty_cache")
    text, fixed_text = (bench.plan.program(roomy, fix).source.text for fix in (None, remedy))
    fixed_run = bench.run(roomy, remedy, "timeline", flush=is_about_cache)
    if not (fixed := _visit(fixed_run, matching_line(text, fixed_text, line), count)):
        return None
    if is_about_cache:
        return faulty.failures[-1].stranded - fixed.cached_before
    if not fixed.live:
        return int(failure["demand"] - fixed.live_before)
    # A fix may change how many allocations a line makes, as autocast does with its copies.
    whole = _visit(bench.run(roomy, watcher="timeline"), line, count)
    stretch = len(fixed.live) / len(whole.live) if whole and len(whole.live) > done else 1
    index = min(max(round((done + 1) * stretch), 1), len(fixed.live)) - 1
    return int(failure["demand"] - fixed.live[index])


def matching_line(before: str, after: str, line: int) -> int | None:
    """The number in `after` of what was that line in `before`, though it may have been indented or edited."""
    old, new = ([text.strip() for text in source.splitlines()] for source in (before, after))
    for kind, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if not old_start < line <= old_end:
            continue
        if kind == "equal":
            return line - old_start + new_start
        for nearest in difflib.get_close_matches(old[line - 1], new[new_start:new_end], n=1):
            return new.index(nearest, new_start) + 1
    return None


def _visit(run: Run, line: int | None, count: int) -> Visit | None:
    visits = run.watched["visits"]
    places = [index for index, visit in enumerate(visits) if visit["line"] == line]
    if len(places) < count:
        return None
    visit, *later = visits[places[count - 1] :][:2]
    end = later[0]["allocations"] if later else None
    return Visit(visit["live"], visit["cached"], run.watched["live"][visit["allocations"] : end])
