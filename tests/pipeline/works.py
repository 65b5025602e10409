"""Work for a child to do. A fresh interpreter finds it by this module's name."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from oomdoctor.errors import InputError


def chatter(progress):
    print("noise", flush=True)
    print("noise", file=sys.stderr, flush=True)
    progress(0.5)
    return str(os.getpid())


def refuse(progress):
    raise InputError("no\ngood \x1b")


def bug(progress):
    return str(1 / 0)


def crash(progress):
    os.abort()


def hoard(progress):
    kept = []
    for _ in range(64):
        kept.append(b"x" * 2**22)
    sleep(progress)


def spin(progress):
    while True:
        pass


def sleep(progress):
    time.sleep(600)


def flood(progress):
    return "1" * 2**22


@dataclass
class Meet:
    """Answers only once another child has come too."""

    folder: Path

    def __call__(self, progress):
        (self.folder / str(os.getpid())).touch()
        while len(os.listdir(self.folder)) < 2:
            time.sleep(0.01)
        return str(len(os.listdir(self.folder)))
