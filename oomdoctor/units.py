"""Byte sizes and counts as people read them."""

KIB = 2**10
MIB = 2**20
GIB = 2**30
TIB = 2**40


def format_bytes(size: float) -> str:
    """About three significant digits in binary units: 512 B, 6.0 MiB, 119 MiB, 11.89 GiB."""
    magnitude = abs(size)
    if magnitude >= TIB:
        return f"{size / TIB:.2f} TiB"
    if magnitude >= GIB:
        return f"{size / GIB:.2f} GiB"
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if magnitude >= unit:
            return f"{size / unit:.{0 if magnitude >= 100 * unit else 1}f} {name}"
    return f"{size:.0f} B"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"
