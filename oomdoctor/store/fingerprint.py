"""What makes two incidents the same problem: the cause, and the user's code behind it."""

import hashlib
import re

from oomdoctor.model.diagnosis import Diagnosis
from oomdoctor.model.frames import base_name
from oomdoctor.model.site import Location, Site

# Stored groups keep the version that made them. Any change to what is hashed needs a new one.
VERSION = 1

# Whichever line happened to ask next is a bystander to these.
_CAUSES_WITHOUT_CODE = {"external", "limit", "host_memory", "none"}
# One statement is at fault in these, so two statements of one function are two problems.
_CAUSES_OF_ONE_STATEMENT = {"oversized_request", "retained_graph", "growth", "leftover"}

_NOTEBOOK_CELL = re.compile(r"ipykernel_\d+|<ipython-input-|^Cell In")
_COMMENTS_NUMBERS_AND_SPACE = re.compile(r"#.*|\b\d[\w.]*|\s+")


def leading_site(diagnosis: Diagnosis) -> Site | None:
    return (diagnosis.findings[0].site if diagnosis.findings else None) or diagnosis.failed_at


def fingerprint(diagnosis: Diagnosis) -> str:
    """Unmoved by sizes, addresses, ranks, line numbers and folders."""
    parts = [str(VERSION), diagnosis.cause]
    if site := _guilty_site(diagnosis):
        # One caller tells training from validation. Those further out vary with the launcher.
        parts += [f"{location.function} in {_file(location)}" for location in (site, *site.callers[:1])]
        if site.source and diagnosis.cause in _CAUSES_OF_ONE_STATEMENT:
            parts.append(_COMMENTS_NUMBERS_AND_SPACE.sub("", site.source))
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:16]


def place(diagnosis: Diagnosis) -> str | None:
    """The code that a group is named after."""
    site = _guilty_site(diagnosis)
    if site is None:
        return None
    return f"{site.function}() in {_file(site)}" if site.function.isidentifier() else _file(site)


def _guilty_site(diagnosis: Diagnosis) -> Site | None:
    return None if diagnosis.cause in _CAUSES_WITHOUT_CODE else leading_site(diagnosis)


def _file(location: Location) -> str:
    return "a notebook" if _NOTEBOOK_CELL.search(location.file) else base_name(location.file)
