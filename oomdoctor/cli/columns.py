"""Plain tables, one line a row, which `grep` and `cut` can work on."""

from collections.abc import Sequence

from oomdoctor.report.printable import printable


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
