"""One request is out of all proportion to the card and to the rest of the run."""

import math

from benchmarks.generated.draft import Draft
from benchmarks.generated.faults.fault import STEADY_TRAINING, TEXT, Catalogue
from benchmarks.generated.loops import FRAMEWORKS, HANDWRITTEN
from benchmarks.generated.source import under

# The line that fails is added to the acceptable ones when the program has run.
FAULTS = Catalogue(
    cause="oversized_request", sizing="oversized", lines=("fault",), regimes=STEADY_TRAINING, fixed_scale=0.01
)
ANYWHERE = (*HANDWRITTEN, *FRAMEWORKS)


@FAULTS.add(fixes=("smaller_batch",), families=("mlp", "embedding", *TEXT), structures=ANYWHERE)
def whole_test_set(draft: Draft) -> None:
    samples = draft.constants["BATCH_SIZE"] * draft.rng.randint(90, 160)
    draft.constants["TEST_SAMPLES"] = samples
    if draft.fixed_by("smaller_batch"):
        header, part = f"for part in test_inputs.split({draft.shrunk(samples)}):", "part"
    else:
        header, part = "", "test_inputs"
    score = under(header, f"print({draft.call(part)}.mean().item())  #: fault")
    test = under("with torch.no_grad():", "test_inputs, _ = load_batch(TEST_SAMPLES)", score)
    draft.after_step = under(f"if step == {draft.rng.randint(2, 6)}:", test)


@FAULTS.add(
    fixes=("check_shapes",),
    families=("mlp", "embedding", "recurrent", *TEXT),
    structures=ANYWHERE,
    weights=(0.002, 0.006),
)
def broadcast_slip(draft: Draft) -> None:
    shape = "-1" if draft.fixed_by("check_shapes") else "-1, 1"
    draft.loss = f"""
        per_item = F.cross_entropy(outputs.flatten(0, -2), targets.flatten(), reduction="none")
        mask = (targets != 0).float().view({shape})
        loss = (per_item * mask).sum() / mask.sum()  #: fault
    """


def _nearest_neighbours(draft: Draft, distances: str, floats_per_pair: int) -> None:
    points = int(round(math.sqrt(draft.scale.activations * draft.rng.uniform(4, 12) / 4 / floats_per_pair), -2))
    if draft.fixed_by("smaller_batch"):
        header, queries = f"for part in points.split({draft.shrunk(points)}):", "part"
    else:
        header, queries = "", "points"
    search = under(header, f"print({distances.format(queries)}.amin(1).mean().item())  #: fault")
    draft.helpers.append(under("def report_neighbours(points):", search))
    draft.after_step = under(
        f"if step == {draft.rng.randint(1, 7)}:", f"report_neighbours(torch.randn({points}, 64, device=device))"
    )


@FAULTS.add(fixes=("smaller_batch", "leaner_operator", "check_shapes"), structures=ANYWHERE)
def pairwise_differences(draft: Draft) -> None:
    if draft.fixed_by("leaner_operator"):
        _nearest_neighbours(draft, "torch.cdist({}, points)", 64)
    else:
        _nearest_neighbours(draft, "({}[:, None] - points[None]).norm(dim=-1)", 64)


@FAULTS.add(fixes=("smaller_batch", "leaner_operator"), structures=ANYWHERE)
def distance_matrix(draft: Draft) -> None:
    _nearest_neighbours(draft, "torch.cdist({}, points)", 1)


@FAULTS.add(fixes=("smaller_batch", "leaner_operator"), families=("transformer",), lines=("attention",))
def one_long_sample(draft: Draft) -> None:
    usual = draft.constants["LENGTH"]
    longest = max(usual, draft.shrunk(usual * draft.rng.randint(9, 13)))
    draft.load = f"load_batch(BATCH_SIZE, {longest} if step == {draft.rng.randint(3, 7)} else LENGTH)"
