"""From a seed to a program. The same seed gives the same program, but for the sizes and the fix that are asked for."""

from dataclasses import dataclass
from random import Random

from benchmarks.generated import loops, remedies
from benchmarks.generated.draft import Draft, Remedy, Sizes
from benchmarks.generated.families import FAMILIES, Scale
from benchmarks.generated.faults import CATALOGUE
from benchmarks.generated.faults.fault import Fault
from benchmarks.generated.source import Source, join

CARDS_GIB = (4, 6, 8, 12, 16, 24, 40, 80)
HISTORIES = {"whole": 5, "wrapped": 2, "very_short": 1.5, "began_late": 1.5}
STRUCTURE_WEIGHTS = {"script": 3, "functions": 3, "class": 3, "lightning": 2, "transformers_trainer": 1}
OPTIMIZERS = (
    "torch.optim.AdamW($model.parameters(), lr=3e-4)",
    "torch.optim.Adam($model.parameters())",
    "torch.optim.SGD($model.parameters(), lr=0.01, momentum=0.9)",
    "torch.optim.RMSprop($model.parameters())",
)
DEFAULT_STEPS = 12
# Weights that are made on the CPU are really filled with random numbers, which takes time.
MOST_BYTES_MADE_ON_CPU = 32 * 2**20


@dataclass(frozen=True)
class Program:
    source: Source
    env: dict[str, str]


@dataclass(frozen=True)
class Plan:
    seed: int
    fault: Fault
    family: str
    structure: str
    regime: str
    history: str
    card_gib: int
    """The size of card that the model is scaled to. The card itself is sized from measured runs."""

    def rng(self, purpose: str) -> Random:
        return Random(f"{self.seed} {purpose}")

    @property
    def fixed(self) -> Remedy:
        return Remedy(self.fault.fixes[0], self.fault.fixed_scale)

    def program(self, sizes: Sizes, remedy: Remedy | None = None) -> Program:
        draft = self._draft(sizes, remedy or Remedy())
        self.fault.inject(draft)
        remedies.apply_general(draft, self.fault)
        if sizes.steps:
            draft.constants["STEPS"] = sizes.steps
        return Program(loops.write(draft), {"NULLGPU_MIB": str(sizes.card_mib), **draft.env})

    def _draft(self, sizes: Sizes, remedy: Remedy) -> Draft:
        rng = self.rng("program")
        working_set, share = self.card_gib * 2**30 * self.fault.working_set, rng.uniform(*self.fault.weights)
        scale = Scale(working_set * share, working_set * max(1 - 4 * share, (1 - share) / 4))
        family = FAMILIES[self.family](rng, scale)
        placement = rng.choice(["in_place", "in_place", "from_meta"])
        if family.weight_bytes <= MOST_BYTES_MADE_ON_CPU:
            placement = "moved"
        elif family.imports:
            placement = "in_place"
        constants = {**family.constants, "STEPS": DEFAULT_STEPS}
        optimizer = rng.choice(OPTIMIZERS)
        draft = Draft(rng, family, scale, self.structure, self.regime, remedy, sizes, optimizer, placement, constants)
        draft.autocast = self.regime == "amp"
        if self.regime == "variable_shapes":
            _vary_shapes(draft)
        return draft


def _vary_shapes(draft: Draft) -> None:
    draft.imports.append("from random import Random")
    draft.family.classes = f"shapes = Random({draft.rng.randrange(100)})\n\n\n{join(draft.family.classes)}"
    if "LENGTH" in draft.constants:
        draft.load = "load_batch(BATCH_SIZE, shapes.randint(LENGTH * 2 // 3, LENGTH))"
    else:
        draft.load = "load_batch(shapes.randint(BATCH_SIZE * 2 // 3, BATCH_SIZE))"


def plan(seed: int) -> Plan:
    """Faults come round in turn, so that any long range of seeds covers them all evenly."""
    fault, rng = CATALOGUE[seed % len(CATALOGUE)], Random(f"{seed} plan")
    while True:
        family, regime = rng.choice(fault.families), rng.choice(fault.regimes)
        [structure] = rng.choices(fault.structures, [STRUCTURE_WEIGHTS[name] for name in fault.structures])
        if structure in loops.FRAMEWORKS:
            regime = "plain"
            family = "language_model" if structure == "transformers_trainer" else family
        if family in fault.families and regime in fault.regimes and _go_together(family, structure, regime):
            break
    [history] = rng.choices(list(HISTORIES), list(HISTORIES.values()))
    card_gib = rng.choice([gib for gib in CARDS_GIB if gib <= fault.largest_card_gib])
    return Plan(seed, fault, family, structure, regime, history, card_gib)


def _go_together(family: str, structure: str, regime: str) -> bool:
    if regime == "generation":
        return family in ("transformer", "language_model")
    if family == "gan":
        return structure in loops.HANDWRITTEN and regime in ("plain", "variable_shapes")
    return True
