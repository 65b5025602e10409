"""Diagnosis from Python, and in notebooks."""

import os
import warnings
from collections.abc import Sequence
from html import escape

import click
from pydantic import PrivateAttr

from oomdoctor.model.diagnosis import Diagnosis
from oomdoctor.pipeline import diagnose
from oomdoctor.report.markdown import render_markdown
from oomdoctor.report.overview import render_batch
from oomdoctor.report.redact import redacted

NOTEBOOK_HEIGHT = 860  # pixels: the first screen


class Report(Diagnosis):
    """A diagnosis that shows itself: as text when printed, and as the page in a notebook."""

    _others: list["Report"] = PrivateAttr(default_factory=list)

    @property
    def incidents(self) -> list["Report"]:
        """Every incident in the input, the most important first. That is this one."""
        return [self, *self._others]

    def to_html(self) -> str:
        from oomdoctor.report.html import render_batch_html

        return render_batch_html(self.incidents)

    def to_markdown(self) -> str:
        return render_markdown(self)

    def redacted(self) -> "Report":
        """A copy without folders, host names and source lines."""
        return _report(redacted(self.incidents))

    def __str__(self) -> str:
        return click.unstyle(render_batch(self.incidents))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and scripts apart from the notebook's.
        return (
            f'<iframe title="oomdoctor report" sandbox="allow-scripts" width="100%" height="{NOTEBOOK_HEIGHT}" '
            f'frameborder="0" srcdoc="{escape(self.to_html())}"></iframe>'
        )


def analyze(path: str | os.PathLike[str]) -> Report:
    """Diagnoses a bundle, snapshot, log or folder, and returns its most important incident. Nothing is stored.

    Raises `InputError` if nothing there can be used. A folder's unusable files give a warning each.
    """
    batch = diagnose([os.path.expanduser(path)])
    if not batch.diagnoses:
        raise batch.errors[0]
    for error in batch.errors:
        warnings.warn(str(error), stacklevel=2)
    return _report(batch.diagnoses)


def _report(diagnoses: Sequence[Diagnosis]) -> Report:
    first, *others = (Report.model_construct(**dict(diagnosis)) for diagnosis in diagnoses)
    first._others = others
    return first
