"""Nothing is wasted: one iteration's working set is more than the card holds."""

from benchmarks.generated.draft import Draft
from benchmarks.generated.faults.fault import HEAVY, STEADY_TRAINING, TEXT, Catalogue
from benchmarks.generated.loops import FRAMEWORKS, HANDWRITTEN

FOR_ACTIVATIONS = ("smaller_batch", "checkpointing", "lower_precision", "leaner_operator")
FOR_STATE = ("lighter_optimizer", "lower_precision", "shard", "offload")
FAULTS = Catalogue(cause="capacity", sizing="squeeze", fixes=FOR_ACTIVATIONS, regimes=STEADY_TRAINING, working_set=1.2)
ANYWHERE = (*HANDWRITTEN, *FRAMEWORKS)


def _use_adam(draft: Draft) -> None:
    draft.optimizer = f"torch.optim.{draft.rng.choice(['Adam', 'AdamW'])}($model.parameters(), lr=1e-4)"


@FAULTS.add(structures=ANYWHERE)
def large_batch(draft: Draft) -> None:
    draft.constants["BATCH_SIZE"] = draft.shrunk(draft.constants["BATCH_SIZE"])


@FAULTS.add(families=("mlp", *TEXT), weights=(0.005, 0.02))
def deep_model(draft: Draft) -> None:
    draft.constants["DEPTH"] *= 4
    draft.constants["BATCH_SIZE"] = draft.shrunk(max(4, draft.constants["BATCH_SIZE"] // 3))


@FAULTS.add(
    fixes=("lower_precision", "shard", "offload"),
    families=("mlp", *TEXT),
    regimes=("inference",),
    weights=(0.97, 0.99),
    sizing="weights",
)
def large_weights(draft: Draft) -> None:
    """The model's size is the whole fault."""


@FAULTS.add(
    fixes=FOR_STATE,
    families=HEAVY,
    regimes=("plain", "accumulation", "validation"),
    structures=(*HANDWRITTEN, "lightning"),
    weights=(0.85, 0.95),
    working_set=0.3,
)
def optimizer_state(draft: Draft) -> None:
    _use_adam(draft)


@FAULTS.add(fixes=(*FOR_ACTIVATIONS, "offload", "shard"), families=HEAVY, weights=(0.06, 0.1))
def frozen_teacher(draft: Draft) -> None:
    draft.constants["BATCH_SIZE"] = draft.shrunk(draft.constants["BATCH_SIZE"])
    draft.setup = "$teachers = [build_model().eval().requires_grad_(False) for _ in range(3)]"
    draft.before_forward = f"""
        with torch.no_grad():
            taught = sum({draft.call(model="teacher")} for teacher in $teachers) / 3
    """
    draft.loss = f"loss = {draft.family.loss} + F.mse_loss(outputs, taught)  #: forward"


@FAULTS.add(families=("recurrent", *TEXT), fixed_scale=0.5, working_set=0.7)
def slightly_long_batch(draft: Draft) -> None:
    draft.constants["BATCH_SIZE"] = draft.shrunk(draft.constants["BATCH_SIZE"])
    longest = int(draft.constants["LENGTH"] * draft.rng.uniform(1.4, 1.7))
    draft.load = f"load_batch(BATCH_SIZE, {longest} if step == {draft.rng.randint(4, 7)} else LENGTH)"
