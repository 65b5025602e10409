"""Chooses each program's card from measured runs, and checks that its label is the only fair reading."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.generated.draft import Remedy, Sizes
from benchmarks.generated.plan import Plan
from benchmarks.generated.runner import CONTEXT_MIB, MIB, Failure, Run, Runner

PROBE_STEPS = 8
MOST_STEPS = 200
CARD_RANGE_MIB = (1024, 200 * 1024)
# Shares of the card. Fragmentation leads from about a tenth, so cases keep clear of that on both sides.
PLAINLY_STRANDED, HARDLY_STRANDED = 0.13, 0.07
PLAINLY_OVERSIZED, PLAINLY_IN_PROPORTION = 0.6, 0.25
PLAINLY_AVOIDABLE = 0.15


class Unfair(Exception):
    """This seed gives no case whose label is beyond dispute."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unfair(otherwise)


@dataclass
class Bench:
    """Runs the forms of one plan's program."""

    plan: Plan
    runner: Runner
    folder: Path

    def run(self, sizes: Sizes, remedy: Remedy | None = None, watcher: str = "nothing", **options: object) -> Run:
        program = self.plan.program(sizes, remedy)
        path = self.folder / ("fixed.py" if remedy else "train.py")
        path.write_text(program.source.text)
        return self.runner.run(path, program.env, watcher, **options)

    def measure(self, remedy: Remedy | None = None, steps: int | None = None) -> Run:
        run = self.run(Sizes(steps=steps), remedy)
        require(run.finished, "too large to measure")
        return run

    def uniform(self, low: float, high: float) -> float:
        return self.plan.rng("card").uniform(low, high)


@dataclass(frozen=True)
class Candidate:
    sizes: Sizes
    healthy: Run
    """The measured run of the program's sound form."""


def _card(budget: float, steps: int | None = None) -> Sizes:
    """The card that leaves the allocator this many bytes."""
    card_mib = math.ceil((budget / MIB + CONTEXT_MIB) / 16) * 16
    require(CARD_RANGE_MIB[0] <= card_mib <= CARD_RANGE_MIB[1], "no card has such a size")
    return Sizes(card_mib, steps)


def _leak(bench: Bench) -> Iterator[Candidate]:
    fixed = bench.measure(bench.plan.fixed, PROBE_STEPS)
    # A leak in validation shows only once it has outgrown the peak of training.
    for probe_steps in (PROBE_STEPS, 6 * PROBE_STEPS):
        leaked = bench.measure(steps=probe_steps).peak_allocated - fixed.peak_allocated
        if leaked > 0.1 * fixed.peak_allocated:
            break
    per_step = leaked / (probe_steps - 1)
    require(per_step > 0, "too slow a leak")
    least = max(bench.uniform(5, 24) * per_step, 1.3 * fixed.peak_reserved - fixed.peak_allocated)
    for room in (least, 2 * least, 3 * least):
        steps = 4 * math.ceil((1.2 * room / per_step + 3) / 4)
        require(steps <= MOST_STEPS, "too slow a leak")
        yield Candidate(_card(fixed.peak_allocated + room, steps), fixed)


def _between(bench: Bench, low: float, high: float) -> Iterator[Candidate]:
    """Cards on which the fixed form's cache fits, and the faulty form's live bytes alone do not."""
    fixed, faulty = bench.measure(bench.plan.fixed), bench.measure()
    least, most = 1.02 * fixed.peak_reserved, 0.97 * faulty.peak_allocated
    require(least < most, "the fault adds too little")
    for share in (bench.uniform(low, high), low, high):
        yield Candidate(_card(least + share * (most - least)), fixed)


def _oversized(bench: Bench) -> Iterator[Candidate]:
    fixed = bench.measure(bench.plan.fixed)
    for headroom in (bench.uniform(1.2, 2), 1.05):
        yield Candidate(_card(headroom * fixed.peak_reserved), fixed)


def _fragmented(bench: Bench) -> Iterator[Candidate]:
    fixed = bench.measure(bench.plan.fixed)
    for headroom in (bench.uniform(1.06, 1.15), 1.04, 1.0, 1.2, 1.3):
        yield Candidate(_card(headroom * fixed.peak_allocated + 120 * MIB), fixed)


def _roomy(bench: Bench) -> Iterator[Candidate]:
    run = bench.measure()
    yield Candidate(_card(max(bench.uniform(1.03, 2) * run.peak_reserved, CARD_RANGE_MIB[0] * MIB)), run)


def _swollen(bench: Bench) -> Iterator[Candidate]:
    run = bench.measure()
    require(run.peak_reserved > 3 * run.peak_allocated, "the cache hardly swells")
    yield Candidate(_card(bench.uniform(1.05, 1.5) * run.peak_reserved), run)


def _searched(bench: Bench) -> Iterator[Candidate]:
    found = bench.measure(Remedy("smaller_batch", scale=1))
    yield Candidate(_card(bench.uniform(1.1, 1.3) * found.peak_reserved), found)


def _withheld(bench: Bench) -> Iterator[Candidate]:
    fixed = bench.measure(bench.plan.fixed)
    card = _card(bench.uniform(1.3, 2.5) * fixed.peak_reserved)
    for share in (bench.uniform(0.55, 0.9), 0.95):
        left_mib = int(share * fixed.peak_allocated / MIB) + CONTEXT_MIB * (bench.plan.fault.cause == "external")
        yield Candidate(Sizes(card.card_mib, withheld_mib=card.card_mib - left_mib), fixed)


SIZINGS: dict[str, Callable[[Bench], Iterator[Candidate]]] = {
    "leak": _leak,
    "concatenation": _leak,
    "squeeze": lambda bench: _between(bench, 0.3, 0.9),
    "weights": lambda bench: _between(bench, 0.2, 0.8),
    "leftover": lambda bench: _between(bench, 0.1, 0.8),
    "oversized": _oversized,
    "fragmented": _fragmented,
    "swollen": _swollen,
    "roomy": _roomy,
    "searched": _searched,
    "crowded": _withheld,
    "capped": _withheld,
}


def check_fairness(plan: Plan, candidate: Candidate, run: Run) -> None:
    """Raises Unfair unless the run ended as its label says, and in a way that no other label describes."""
    fault = plan.fault
    if fault.cause == "none" or fault.sizing == "swollen":
        require(run.finished, "it died")
        require(bool(run.failures) == (fault.sizing == "searched"), "it met the wrong number of OOMs")
        return
    require(not run.finished, "it did not die")
    failure, card = run.failures[-1], candidate.sizes.card_mib * MIB
    room = card - candidate.sizes.withheld_mib * MIB
    if fault.cause == "oversized_request":
        require(failure.request >= PLAINLY_OVERSIZED * card, "the request is in proportion")
        return
    # A tensor that is joined anew at every step ends in a large request and a broken cache, and is growth all the same.
    if fault.sizing != "concatenation":
        require(failure.request <= PLAINLY_IN_PROPORTION * room, "the request could be called oversized")
        _check_cache(fault.cause, failure, candidate)
    if fault.cause in ("retained_graph", "growth") and fault.sizing != "squeeze":
        excess = failure.allocated + failure.request - candidate.healthy.peak_allocated
        require(excess >= PLAINLY_AVOIDABLE * card, "too little had leaked")
    if fault.cause in ("external", "limit"):
        require(card - room >= 0.3 * card, "too little of the card is withheld")
    if fault.cause == "limit":
        require(failure.free >= 3 * failure.request, "the card was nearly full too")
    if fault.cause == "leftover":
        making_it = plan.program(candidate.sizes).source.lines("fault")
        require(not set(failure.lines) & set(making_it), "it died while the leftover was in use")


def _check_cache(cause: str, failure: Failure, candidate: Candidate) -> None:
    card = candidate.sizes.card_mib * MIB
    usable = failure.stranded + (0 if cause == "limit" else failure.free)
    if cause == "fragmentation":
        require(failure.stranded >= PLAINLY_STRANDED * card and failure.request <= usable, "too little is stranded")
    elif failure.request <= usable and failure.stranded > HARDLY_STRANDED * card:
        leaked = failure.allocated - candidate.healthy.peak_allocated
        require(leaked > 2 * failure.stranded, "it could be called fragmentation")
