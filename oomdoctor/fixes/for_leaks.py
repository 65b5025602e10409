"""Remedies for what earlier iterations left: graphs, and tensors that pile up."""

from oomdoctor.analysis.facts import Facts
from oomdoctor.analysis.iterations import is_optimizer_step
from oomdoctor.analysis.piles import Pile
from oomdoctor.causes import thresholds
from oomdoctor.causes.leaks import keeping_line, removable_bytes
from oomdoctor.causes.verdict import Verdict
from oomdoctor.fixes.frameworks import Libraries
from oomdoctor.fixes.phrases import at, variable
from oomdoctor.model.diagnosis import Finding, Fix
from oomdoctor.model.frames import library_path
from oomdoctor.model.vocabulary import FixId


def for_retained_graph(facts: Facts, verdict: Verdict, libraries: Libraries) -> list[Fix]:
    pile, finding = facts.piles.graphs, verdict.finding
    name, line = variable(finding), keeping_line(facts, finding)
    keeper = f"`{name}`" if name else "whatever outlives the iteration (a sum, a list, a state, a loop variable)"
    if pile.iterations >= thresholds.GROWTH_ITERATIONS and pile.trends:
        place = f" at {line.place}" if line else ""
        text = f"Keep the value, not its graph: call `.detach()` or `.item()` on what goes into {keeper}{place}."
        saves = _saved_by_dropping(facts, pile)
    else:
        others = "".join(
            f" and `{holder.path}`" for holder in facts.live.holders(pile.rows)[1:2] if holder.through_graph
        )
        text = f"Let the graph go before the next forward pass: `.detach()` or `del` {keeper}{others}."
        saves = pile.bytes
    lines = [text for lines in facts.incident.sources.values() for text in lines.values()]
    if facts.trains and (not lines or any("retain_graph=True" in text for text in lines)):
        text += " If `backward()` has `retain_graph=True`, drop it."
    if any("create_graph=True" in text for text in lines):
        text += " `create_graph=True` gives the gradients a graph of their own."
    if facts.backward_is_ahead and not facts.trains:
        text += " If they are meant for one `backward()`, call it on each loss at once: the gradients add up."
    code = line.with_call("detach") if line else None
    fixes = [_fix(facts, "detach", text, saves, code)]
    if facts.trains:
        return fixes
    if _steps_an_optimizer(facts):
        text = "Call `loss.backward()` before `optimizer.step()`: no backward pass runs, so the model learns nothing."
        # Backward then needs room for the gradients, which no iteration so far has shown.
        return [
            *fixes,
            Fix(id="call_backward", text=text, saves=pile.bytes, code="loss.backward()", changes_results=True),
        ]
    text = f"If this loop does not train, run it under `torch.no_grad()`, so that no graph is built{at(finding)}."
    saves = (
        pile.bytes
        + facts.accounts.get("activations", 0)
        - min(facts.accounts.get("activations", 0), facts.room.requested)
    )
    return [*fixes, _fix(facts, "no_grad", text, saves, "with torch.no_grad():")]


def for_growth(facts: Facts, verdict: Verdict, libraries: Libraries) -> list[Fix]:
    pile = facts.piles.growing
    text, code = _how_to_release(facts, pile, verdict.finding)
    fixes = [_fix(facts, "release", text, _saved_by_dropping(facts, pile), code)]
    if not facts.piles.proven and not pile.swells:
        text = "If a sum or a list of losses keeps them through its graphs, call `.item()` or `.detach()` on the loss."
        fixes.append(Fix(id="detach", text=text))
    return fixes


def _how_to_release(facts: Facts, pile: Pile, finding: Finding) -> tuple[str, str | None]:
    name = variable(finding)
    keeper = f"`{name}`" if name else f"the list or cache that takes the results{at(finding, ' made at ')}"
    if _is_trainer_evaluation(facts, pile):
        text = (
            "The Trainer gathers every batch's logits on the GPU. Set `eval_accumulation_steps` to move them to the "
            "CPU as it goes, or reduce them first with `preprocess_logits_for_metrics`."
        )
        return text, "TrainingArguments(eval_accumulation_steps=1)"
    via, line = pile.holder.via if pile.holder else None, keeping_line(facts, finding)
    if via == "view":
        text = f"Store a `.clone()` of the slice in {keeper}: a view keeps its whole base tensor alive."
        return text, line.with_call("clone") if line else None
    if via == "cycle":
        return (
            f"Break the reference cycle around the tensors made{at(finding)}, or collect it each step.",
            "gc.collect()",
        )
    if via == "exception":
        return f"Store `str(error)` in {keeper}, not the exception: its traceback keeps the failed frames.", None
    if pile.swells:
        return (
            f"Stop concatenating on the GPU{at(finding)}: collect `.cpu()` pieces in a list and join them once.",
            None,
        )
    text = f"Stop keeping GPU tensors in {keeper}: store `.cpu()` copies or only what you need, or bound its length."
    holds_tensors = pile.holder is not None and pile.holder.path.endswith("]") and pile.holder.path.count("[") == 1
    return text, line.with_call("detach().cpu") if line and holds_tensors else None


def _is_trainer_evaluation(facts: Facts, pile: Pile) -> bool:
    frames = facts.calls.frames[pile.trends[0].stack] if pile.trends else ()
    return any(frame.function == "evaluation_loop" and library_path(frame.file) for frame in frames)


def _saved_by_dropping(facts: Facts, pile: Pile) -> int:
    """The loop's own variable may go on holding the latest result, whatever happens to the pile."""
    size = removable_bytes(facts, pile)
    if pile.swells:  # Each new piece is still made.
        return size - min(pile.per_iteration, size // 2)
    if pile.iterations < thresholds.GROWTH_ITERATIONS:
        return size
    latest = min(pile.per_iteration, size // pile.iterations)
    if pile.holder and pile.holder.retained_bytes >= size - 2 * latest:
        return min(size, pile.holder.retained_bytes)
    return size - latest // 2  # With no references to go by, split the difference.


def _steps_an_optimizer(facts: Facts) -> bool:
    times = facts.device.events.time_us
    since = times[facts.iterations.start_of(len(facts.iterations) - 1)] if len(times) else 0
    return any(is_optimizer_step(note) and note.time_us >= since for note in facts.snapshot.annotations)


def _fix(facts: Facts, fix: FixId, text: str, saves: int, code: str | None) -> Fix:
    enough = facts.outlook.is_enough(saves) if facts.failure else None
    if enough is None and facts.failure and not len(facts.iterations) and facts.survivors.trends:
        # The history is too short to show an iteration, but the pile proves that many got through beside it.
        enough = saves >= thresholds.RUNAWAY_SHARE * facts.room.usable or None
    return Fix(id=fix, text=text, saves=saves, enough=enough, code=code)
