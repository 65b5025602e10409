"""Sizes as a user types them. Standard library only."""

import re

from oomdoctor.errors import InputError

_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+) *(?:([KMGT])(iB|i|B)?|B|bytes)?", re.IGNORECASE | re.ASCII)


def parse_size(size: str | int) -> int:
    """Bytes. KiB to TiB, and K to T alone, are powers of 1024; KB to TB are powers of 1000."""
    match = _SIZE.fullmatch(str(size).strip())
    if match:
        number, prefix, suffix = match.groups("")
        base = 1000 if suffix.upper() == "B" else 1024
        power = " KMGT".index(prefix.upper() or " ")
        # A fraction with no unit is a slip, such as a forgotten GiB.
        if (prefix or "." not in number) and (count := round(float(number) * base**power)) > 0:
            return int(count)
    raise InputError(f"cannot read the size {size!r}: write a number and a unit, such as 7100MiB, 22.5GiB or 24GB")
