"""Sizes as PyTorch and its neighbours print them, in squeezed text."""

import re

# The digits are bounded so that a line of nothing but digits costs no more than any other.
SIZE = r"\d{1,20}(?:,\d{3}){0,6}(?:[.,]\d{1,4}|\.)?(?:[kmgtpe]i?b|bytes?|b)"
_PARTS = re.compile(r"(\d+(?:,\d{3})*)(?:[.,](\d*))?([a-z]?)")
_UNITS = "bkmgtpe"
# WSL and cudaMallocAsync print 2**64 for "unknown" and "no limit", and a database holds no more than this.
_NOT_A_SIZE = 2**62


def parse_size(text: str) -> int | None:
    """Every unit is binary: where PyTorch writes MB, it means MiB."""
    parts = _PARTS.match(text)
    if parts is None:
        return None
    whole, decimals, unit = parts[1].replace(",", ""), parts[2] or "", parts[3] or "b"
    size: int = int(whole + decimals) * 1024 ** _UNITS.index(unit) // 10 ** len(decimals)
    return size if size < _NOT_A_SIZE else None
