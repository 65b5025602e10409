"""Captured text, made safe to print."""

import re

# Control characters drive a terminal, direction overrides reorder what follows, and lone surrogates cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text on one line, with anything that a terminal would obey written as its escape."""
    return printable_lines(re.sub(r"[\t\r\n]+", " ", text))


def printable_lines(text: str) -> str:
    """As `printable`, but line ends and tabs stay."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
