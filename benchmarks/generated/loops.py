"""Writes a draft out. A regime says what a step does, and a structure how the code is laid out."""

from collections.abc import Callable

from benchmarks.generated.draft import Draft
from benchmarks.generated.source import Source, define_class, finish, join, under

TRAINING = ("plain", "accumulation", "validation", "amp", "variable_shapes", "no_optimizer")
FORWARD_ONLY = ("inference", "generation")
HANDWRITTEN = ("script", "functions", "class")
FRAMEWORKS = ("lightning", "transformers_trainer")
STEPS_PER_EPOCH = 4

PLACEMENTS = {
    "moved": "return {construct}.to(device)  #: weights",
    "in_place": "with device:\n    return {construct}  #: weights",
    "from_meta": """
        with torch.device("meta"):
            model = {construct}
        return model.to_empty(device=device)  #: weights
    """,
}


def write(draft: Draft) -> Source:
    body = STRUCTURES[draft.structure](draft)
    family = draft.family
    verb = "Runs" if draft.regime in FORWARD_ONLY else "Trains"
    length = ", length=LENGTH" if "LENGTH" in draft.constants else ""
    return finish(
        "\n\n".join([f'"""{verb} {family.title}."""', *_imports(draft), _settings(draft)]),
        family.classes,
        under("def build_model():", PLACEMENTS[draft.placement].format(construct=family.construct)),
        under(f"def load_batch(size{length}):", family.load_batch),
        family.generate if draft.regime == "generation" else "",
        *draft.helpers,
        *body,
    )


def _imports(draft: Draft) -> list[str]:
    lines = {"import torch", "import torch.nn.functional as F", "from torch import nn"}
    lines.update(draft.imports, draft.family.imports)
    ordered = sorted(lines, key=lambda line: (line.startswith("from"), line))
    installed = [line for line in ordered if line.split()[1].startswith(("torch", "transformers", "lightning"))]
    return [group for group in (join(*(line for line in ordered if line not in installed)), join(*installed)) if group]


def _settings(draft: Draft) -> str:
    constants = (f"{name} = {value}" for name, value in draft.constants.items())
    return join(*constants, 'device = torch.device("cuda")', "torch.backends.cudnn.enabled = False", draft.settings)


def _forward(draft: Draft) -> str:
    # A model from a library has no lines in the program, so the call stands for them.
    tags = "forward call output block" if draft.family.imports else "forward call"
    precision = "float16" if draft.regime == "amp" else "bfloat16"
    return under(
        f'with torch.autocast("cuda", dtype=torch.{precision}):' if draft.autocast else "",
        f"outputs = {draft.call()}  #: {tags}",
        draft.loss or f"loss = {draft.family.loss}  #: forward",
    )


def _update(draft: Draft) -> str:
    if draft.regime == "accumulation":
        step = under("if step % 3 == 2:", "$optimizer.step()", "$optimizer.zero_grad()")
        return join(draft.backward.format(loss="(loss / 3)"), step)
    if draft.regime == "amp":
        backward = draft.backward.format(loss="$scaler.scale(loss)")
        return join("$optimizer.zero_grad()", backward, "$scaler.step($optimizer)", "$scaler.update()")
    backward = draft.backward.format(loss="loss")
    if draft.regime == "no_optimizer":
        descend = under("for parameter in $model.parameters():", "parameter -= 0.01 * parameter.grad")
        return join(backward, under("with torch.no_grad():", descend), "$model.zero_grad()")
    if draft.regime == "validation":
        return join(backward, "$optimizer.step()", "$optimizer.zero_grad()")
    return join("$optimizer.zero_grad()", backward, "$optimizer.step()")


def _step(draft: Draft) -> str:
    load = f"inputs, targets = {draft.load}  #: step"
    if draft.regime == "generation":
        work = "outputs, cache = generate($model, inputs)  #: forward call"
    elif draft.regime == "inference":
        work = _forward(draft)
    else:
        work = join(draft.family.before_forward, _forward(draft), _update(draft))
    return join(load, draft.before_forward, work, draft.after_step)


def _validation(draft: Draft) -> str:
    batches = under(
        f"for index in range({'STEPS' if draft.long_validation else 2}):",
        "inputs, targets = load_batch(BATCH_SIZE)",
        _forward(draft),
        draft.after_validation_step,
    )
    guarded = under("with torch.no_grad():" if draft.no_grad else "", batches)
    return join("$model.eval()", draft.before_validation, guarded, "$model.train()")


def _loop(draft: Draft, step: str, validate: str) -> str:
    if draft.regime == "validation":
        epochs = "2" if draft.long_validation else f"STEPS // {STEPS_PER_EPOCH}"
        steps = f"for step in range({STEPS_PER_EPOCH} * epoch, {STEPS_PER_EPOCH} * (epoch + 1)):"
        return under(f"for epoch in range({epochs}):", under(steps, step), validate)
    steps = under("for step in range(STEPS):", step)
    if draft.regime in FORWARD_ONLY:
        return join("$model.eval()", under("with torch.no_grad():" if draft.no_grad else "", steps))
    return steps


def _setup(draft: Draft) -> str:
    has_optimizer = draft.regime not in (*FORWARD_ONLY, "no_optimizer")
    return join(
        draft.before_model,
        "$model = build_model()",
        f"$optimizer = {draft.optimizer}" if has_optimizer else "",
        '$scaler = torch.amp.GradScaler("cuda")' if draft.regime == "amp" else "",
        draft.family.setup,
        draft.setup,
    )


def _script(draft: Draft) -> list[str]:
    return [_setup(draft) + "\n\n" + _loop(draft, _step(draft), _validation(draft))]


def _functions(draft: Draft) -> list[str]:
    return [
        under("def validate(model):", _validation(draft)) if draft.regime == "validation" else "",
        under("def main():", _setup(draft), _loop(draft, _step(draft), "validate(model)")),
        under('if __name__ == "__main__":', "main()"),
    ]


def _class(draft: Draft) -> list[str]:
    runner = define_class(
        "class Runner:",
        under("def __init__(self):", _setup(draft)),
        under("def run_step(self, step):", _step(draft)),
        under("def validate(self):", _validation(draft)) if draft.regime == "validation" else "",
        under("def run(self):", _loop(draft, "self.run_step(step)", "self.validate()")),
    )
    return [runner, "runner = Runner()\nrunner.run()"]


def _framework_step(draft: Draft, unpack: str) -> str:
    return join(f"{unpack}  #: step", draft.before_forward, _forward(draft), draft.after_step, "return loss")


def _lightning(draft: Draft) -> list[str]:
    draft.imports.append("import lightning")
    task = define_class(
        "class Task(lightning.LightningModule):",
        under("def __init__(self):", "super().__init__()", "$model = build_model()", draft.setup),
        under("def training_step(self, batch, step):", _framework_step(draft, "inputs, targets = batch")),
        under("def configure_optimizers(self):", f"return {draft.optimizer}"),
    )
    fit = """
        task = Task()
        trainer = lightning.Trainer(accelerator="gpu", devices=1, max_epochs=1, barebones=True)
        trainer.fit(task, (load_batch(BATCH_SIZE) for _ in range(STEPS)))
    """
    return [task, fit]


def _transformers_trainer(draft: Draft) -> list[str]:
    draft.imports += ["import tempfile", "from transformers import Trainer, TrainingArguments"]
    unpack = 'step, inputs, targets = self.state.global_step, batch["input_ids"], batch["labels"]'
    tuner = define_class(
        "class Tuner(Trainer):",
        under("def __init__(self, *args, **kwargs):", "super().__init__(*args, **kwargs)", draft.setup),
        under("def compute_loss(self, model, batch, **kwargs):", _framework_step(draft, unpack)),
    )
    train = """
        tokens = torch.zeros(LENGTH, dtype=torch.long)
        samples = [{"input_ids": tokens, "labels": tokens}] * (BATCH_SIZE * STEPS)
        with tempfile.TemporaryDirectory() as folder:
            arguments = TrainingArguments(
                folder, per_device_train_batch_size=BATCH_SIZE, max_steps=STEPS, save_strategy="no", disable_tqdm=True
            )
            trainer = Tuner(build_model(), arguments, train_dataset=samples)
            trainer.train()
    """
    return [tuner, train]


STRUCTURES: dict[str, Callable[[Draft], list[str]]] = {
    "script": _script,
    "functions": _functions,
    "class": _class,
    "lightning": _lightning,
    "transformers_trainer": _transformers_trainer,
}
