"""python -m benchmarks.generated: record generated programs on the null GPU, then score oomdoctor on them."""

import sys
from collections import Counter
from pathlib import Path

import click

from benchmarks.generated.label import Label, case_folder, recorded
from benchmarks.generated.recording import record_bundles, record_case
from benchmarks.generated.runner import Crash, Runner

MODES = ("handler", "bare")


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        first, _, end = part.partition(":")
        seeds += range(int(first), int(end or int(first) + 1))
    return seeds


seeds_option = click.option("--seeds", type=parse_seeds, metavar="0:240,300", help="Seeds and half-open ranges.")
mode_option = click.option("--mode", type=click.Choice(MODES), help="Only this level of evidence.")
recordings_argument = click.argument("root", type=click.Path(exists=True, file_okay=False, path_type=Path))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@seeds_option
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(["bare", "bundles"]), help="`bundles` renews those of the recorded cases.")
def record(seeds: list[int] | None, out: Path, only: str | None) -> None:
    """Verify each seed by running it, and keep its program, label, bare snapshot and bundles."""
    if only == "bundles":
        seeds = [int(folder.name) for folder in _cases(out, seeds)]
    elif seeds is None:
        raise click.UsageError("give --seeds")
    crashes = 0
    with Runner() as runner:
        for seed in seeds:
            try:
                if only != "bundles" and (reason := record_case(runner, out, seed)):
                    click.echo(f"{seed:5} dropped: {reason}")
                elif only != "bare":
                    record_bundles(runner, case_folder(out, seed))
            except Crash as crash:
                crashes += 1
                click.echo(f"{seed:5} crashed: {crash}")
    click.echo(f"{_census(out, seeds)}; {crashes} crashed; {runner.cpu_seconds / len(seeds):.2f} CPU-seconds a seed")
    sys.exit(crashes > 0)


@main.command()
@recordings_argument
@seeds_option
@mode_option
def score(root: Path, seeds: list[int] | None, mode: str | None) -> None:
    """Diagnose the recordings; print each miss, the confusion matrix, and whether the targets hold."""
    from benchmarks.generated import scoring

    click.echo(_census(root, seeds))
    held = True
    for level in [mode] if mode else MODES:
        verdicts = [scoring.judge(folder, level) for folder in _cases(root, seeds)]
        missed = sorted((v for v in verdicts if v.misses), key=lambda v: (v.is_right, v.label.cause, v.label.fault))
        click.echo("\n".join([f"\n## {level}\n", *map(str, missed), "", scoring.confusion_matrix(verdicts), ""]))
        held &= _conclude(scoring.tallies(verdicts), scoring.targets(verdicts, level))
    sys.exit(not held)


@main.command()
@recordings_argument
@seeds_option
@mode_option
def fixes(root: Path, seeds: list[int] | None, mode: str | None) -> None:
    """Apply each faulty case's first fix, run it again, and check `enough` and `saves`."""
    from benchmarks.generated import fixing, scoring

    held = True
    with Runner() as runner:
        for level in [mode] if mode else MODES:
            click.echo(f"\n## {level}\n")
            trials = []
            for folder in _cases(root, seeds):
                label = Label.load(folder)
                for fix in scoring.diagnose(folder, level).fixes[:1] if label.cause != "none" else []:
                    trials.append(trial := fixing.try_fix(runner, label, fix))
                    if trial.misses or trial.not_tried:
                        click.echo(trial)
            held &= _conclude(fixing.tallies(trials), fixing.targets(trials))
    sys.exit(not held)


def _cases(root: Path, seeds: list[int] | None) -> list[Path]:
    if not (folders := recorded(root, seeds)):
        raise click.UsageError(f"{root} holds no such cases")
    return folders


def _census(root: Path, seeds: list[int] | None) -> str:
    reasons = Counter((folder / "dropped.txt").read_text().strip() for folder in recorded(root, seeds, "dropped.txt"))
    why = ", ".join(f"{reason}: {count}" for reason, count in reasons.most_common())
    return f"{len(recorded(root, seeds))} cases verified, {reasons.total()} seeds dropped" + (why and f" ({why})")


def _conclude(tallies: list[str], targets: dict[str, bool]) -> bool:
    click.echo("\n".join([*tallies, *(f"{'holds' if holds else 'MISSED'}: {text}" for text, holds in targets.items())]))
    return all(targets.values())


main()
