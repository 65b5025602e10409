"""Every limit on what an input may cost. Each lies above real use, and an OOMDOCTOR_* variable adjusts it."""

import os
from dataclasses import dataclass

from oomdoctor.errors import InputError


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        setting = os.environ.get(self.variable, "").strip()
        if not setting:
            return self.default
        if not (setting.isascii() and setting.isdigit() and 0 < int(setting[:13]) < 10**12):
            raise InputError(f"{self.variable} must be a positive whole number, not {setting!r}")
        return int(setting)

    def refusal(self, problem: str) -> InputError:
        return InputError(f"{problem} (the limit is {self.value:,} {self.unit}; {self.variable} raises it)")

    def check(self, amount: float, problem: str) -> None:
        if amount > self.value:
            raise self.refusal(problem)


# A snapshot of 2 GB holds about 20 million events.
EVENTS = Limit("OOMDOCTOR_MAX_EVENTS", 100_000_000, "events and blocks")
# Python stops at 1,000 frames unless told otherwise, and C++ frames add several for each.
STACK_DEPTH = Limit("OOMDOCTOR_MAX_STACK_DEPTH", 20_000, "frames")
# A manifest is a few KiB, and the object graph of a large model a few MiB.
MEMBER_MIB = Limit("OOMDOCTOR_MAX_MEMBER_MIB", 128, "MiB")
