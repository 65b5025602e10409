"""The live bytes would fit, but the cache holds the room in pieces, or swells far past them."""

from benchmarks.generated.draft import Draft
from benchmarks.generated.faults.fault import Catalogue
from benchmarks.generated.source import join

FAULTS = Catalogue(
    cause="fragmentation",
    sizing="fragmented",
    fixes=("allocator_setting",),
    families=("mlp",),
    regimes=("plain", "accumulation", "no_optimizer", "validation"),
    weights=(0.005, 0.02),
)


def _activation_floats(draft: Draft) -> int:
    return draft.constants["BATCH_SIZE"] * draft.constants["WIDTH"]


@FAULTS.add(families=("transformer", "encoder"), regimes=("plain", "accumulation"), working_set=0.3)
def changing_lengths(draft: Draft) -> None:
    draft.imports.append("import random")
    draft.settings = f"random.seed({draft.rng.randrange(100)})"
    draft.constants["VOCABULARY"] *= 4
    draft.constants["STEPS"] = 24
    draft.load = "load_batch(BATCH_SIZE, random.randint(LENGTH // 4, LENGTH))"


@FAULTS.add(working_set=0.4)
def filtered_shards(draft: Draft) -> None:
    """Each filtered shard moves into the segment of the one before, and leaves a hole too small for an activation."""
    floats = 2 * _activation_floats(draft)
    draft.setup = f"""
        $shards = [torch.randn({floats}, device=device) for _ in range({draft.rng.randint(8, 12)})]
        for index in range(len($shards)):
            $shards[index] = $shards[index][: {int(floats * draft.rng.uniform(0.52, 0.56))}].clone()
    """
    draft.before_forward = "inputs = inputs + $shards[step % len($shards)][:16]"


@FAULTS.add(working_set=0.6)
def tables_between_temporaries(draft: Draft) -> None:
    """Small tables and their raw forms alternate in one huge segment, which the tables then pin."""
    raw, count = int(_activation_floats(draft) * draft.rng.uniform(0.5, 0.8)), draft.rng.randint(14, 20)
    draft.helpers.append(
        f"""
        def load_tables():
            archive = torch.empty({int(raw * count * 1.1)}, device=device)
            del archive
            raw, tables = [], []
            for _ in range({count}):
                raw.append(torch.randn({raw // 16}, 16, device=device))
                tables.append(raw[-1][::16].clone())
            return tables
        """
    )
    draft.setup = "$tables = load_tables()"
    draft.before_forward = "inputs = inputs + $tables[step % len($tables)][0]"


@FAULTS.add(
    sizing="swollen",
    fixes=("allocator_setting", "empty_cache"),
    families=("mlp", "embedding", "encoder"),
    regimes=("inference",),
    working_set=0.25,
)
def sorted_by_size(draft: Draft) -> None:
    draft.constants["STEPS"] = draft.rng.randint(30, 45)
    draft.constants["BATCH_SIZE"] = max(draft.constants["BATCH_SIZE"], draft.constants["STEPS"])
    draft.load = "load_batch(BATCH_SIZE * (STEPS + step) // (2 * STEPS))"
    draft.after_step = join("print(loss.item())", "torch.cuda.empty_cache()" * draft.fixed_by("empty_cache"))
