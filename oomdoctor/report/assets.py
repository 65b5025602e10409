"""The folder of templates, styles and scripts."""

from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the folder inside the package, and a checkout beside it.
TEMPLATES = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent / "templates"


@cache
def joined(*names: str) -> str:
    """The files' text, one after another."""
    return "\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in names)
