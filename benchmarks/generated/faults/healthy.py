"""Runs that finish and have nothing wrong, though most look as if they might."""

from benchmarks.generated.draft import Draft
from benchmarks.generated.faults.fault import (
    HEAVY,
    STEADY_TRAINING,
    SUPERVISED,
    TRAINING_OR_INFERENCE,
    WIDE_OUTPUTS,
    Catalogue,
)
from benchmarks.generated.loops import FRAMEWORKS, HANDWRITTEN
from benchmarks.generated.source import join, under

FAULTS = Catalogue(cause="none", sizing="roomy")
ANYWHERE = (*HANDWRITTEN, *FRAMEWORKS)


@FAULTS.add(regimes=TRAINING_OR_INFERENCE, structures=ANYWHERE)
def nothing_unusual(draft: Draft) -> None:
    """The loop as it comes."""


@FAULTS.add(families=WIDE_OUTPUTS, structures=ANYWHERE, working_set=0.3)
def filled_queue(draft: Draft) -> None:
    length = draft.rng.randint(5, 10)
    draft.constants["STEPS"] = 3 * length
    draft.imports.append("from collections import deque")
    draft.setup = f"$negatives = deque(maxlen={length})"
    draft.after_step = "$negatives.append(outputs.detach())"


@FAULTS.add(families=("mlp", "embedding", "encoder", "gan"), regimes=STEADY_TRAINING)
def batch_warm_up(draft: Draft) -> None:
    draft.constants["STEPS"] = 16
    draft.load = "load_batch(max(1, BATCH_SIZE // 2 ** max(0, 4 - step)))"


@FAULTS.add(families=HEAVY, weights=(0.1, 0.3), structures=ANYWHERE)
def averaged_copy(draft: Draft) -> None:
    draft.imports.append("import copy")
    draft.setup = "$average = None"
    draft.after_step = f"""
        if step == {draft.rng.randint(0, 3)}:
            $average = copy.deepcopy($model).requires_grad_(False)
        if $average is not None:
            for slow, fast in zip($average.parameters(), $model.parameters()):
                slow.lerp_(fast.detach(), 0.01)
    """


@FAULTS.add(families=HEAVY, regimes=("plain", "no_optimizer", "accumulation"), sizing="searched", weights=(0.005, 0.02))
def batch_size_search(draft: Draft) -> None:
    draft.helpers.append(
        f"""
        def fits(model, size):
            try:
                inputs, targets = load_batch(size)
                outputs = {draft.call(model="model")}
                {draft.family.loss}.backward()
            except torch.OutOfMemoryError:
                return False
            finally:
                model.zero_grad()
            return True
        """
    )
    draft.setup = f"""
        $batch_size = {"BATCH_SIZE" if draft.fixed_by("smaller_batch") else "16 * BATCH_SIZE"}
        while not fits($model, $batch_size):
            $batch_size //= 2
        torch.cuda.empty_cache()
    """
    draft.load = "load_batch($batch_size)"


@FAULTS.add(regimes=STEADY_TRAINING, working_set=0.15)
def large_idle_cache(draft: Draft) -> None:
    rows = int(draft.scale.activations * draft.rng.uniform(1.5, 2.5) / 4096)
    draft.helpers.append(
        f"""
        def feature_spread():
            features = torch.randn({rows}, 1024, device=device)
            return (features - features.mean(0)).std().item()
        """
    )
    draft.after_step = under(f"if step == {draft.rng.randint(0, 3)}:", "print(feature_spread())")


@FAULTS.add(families=("transformer", "language_model"), regimes=("generation",))
def kv_cache_that_resets(draft: Draft) -> None:
    """Each prompt's cache grows token by token and is then dropped."""


@FAULTS.add(regimes=("accumulation",), weights=(0.1, 0.3))
def gradient_accumulation(draft: Draft) -> None:
    """Gradients outlive each step but the third."""


@FAULTS.add(structures=ANYWHERE)
def summed_loss_after_backward(draft: Draft) -> None:
    draft.constants["STEPS"] = 24
    draft.setup = "$total = 0"
    draft.after_step = "$total += loss"


@FAULTS.add(families=WIDE_OUTPUTS, regimes=STEADY_TRAINING, working_set=0.3)
def outputs_cleared_each_epoch(draft: Draft) -> None:
    draft.constants["STEPS"] = 24
    draft.setup = "$epoch_outputs = []"
    draft.after_step = join(
        "$epoch_outputs.append(outputs.detach())",
        under(
            "if step % 6 == 5:", "print(sum(part.mean().item() for part in $epoch_outputs))", "$epoch_outputs.clear()"
        ),
    )


@FAULTS.add(families=SUPERVISED, regimes=("plain", "amp", "no_optimizer", "accumulation"))
def dataset_on_the_card(draft: Draft) -> None:
    draft.setup = "$dataset = [load_batch(BATCH_SIZE) for _ in range(60)]"
    draft.load = "$dataset[step % len($dataset)]"
