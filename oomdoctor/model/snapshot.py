"""A memory snapshot as numpy columns: one array a field, never an object an event."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oomdoctor.model.frames import Stack

Ints = NDArray[np.int64]
Codes = NDArray[np.int8]
Mask = NDArray[np.bool_]

NO_STACK = 0
"""The index of the empty stack in `Snapshot.stacks`."""
DEFAULT_POOL = 0


class Action(IntEnum):
    ALLOC = 0
    FREE_REQUESTED = 1
    FREE_COMPLETED = 2
    SEGMENT_ALLOC = 3
    SEGMENT_FREE = 4
    SEGMENT_MAP = 5
    SEGMENT_UNMAP = 6
    OOM = 7
    OTHER = 8


class BlockState(IntEnum):
    ALLOCATED = 0
    PENDING_FREE = 1
    INACTIVE = 2


@dataclass(frozen=True)
class Segments:
    """Memory that the allocator took from the driver, in address order."""

    address: Ints
    size: Ints
    stream: Ints
    pool: Ints
    """DEFAULT_POOL, or a number from 1 for each private pool (CUDA graphs, MemPool)."""
    is_small: Mask
    is_expandable: Mask
    stack: Ints

    def __len__(self) -> int:
        return len(self.address)


@dataclass(frozen=True)
class Blocks:
    """The pieces that tile the segments, in address order."""

    address: Ints
    size: Ints
    requested: Ints
    state: Codes
    stack: Ints

    def __len__(self) -> int:
        return len(self.address)


@dataclass(frozen=True)
class Events:
    """The allocator's history, oldest first. It may have begun late or wrapped."""

    action: Codes
    address: Ints
    """For an OOM event, which has no address, the bytes that the driver had free; -1 if unknown."""
    size: Ints
    stream: Ints
    pool: Ints
    """Numbered as in `Segments.pool`. Before PyTorch 2.12 it is always DEFAULT_POOL."""
    time_us: Ints
    """Zero where the snapshot has no times."""
    stack: Ints
    """On a free, the stack of the free or that of the allocation, depending on how history was recorded."""

    def __len__(self) -> int:
        return len(self.action)


@dataclass(frozen=True)
class DeviceSnapshot:
    index: int
    segments: Segments
    blocks: Blocks
    events: Events


class Annotation(NamedTuple):
    """The start or end of a `record_function` range, such as `Optimizer.step#AdamW.step`."""

    name: str
    is_start: bool
    device: int
    time_us: int


@dataclass(frozen=True)
class RecordedSettings:
    """What a snapshot says of the allocator's configuration (PyTorch 2.3 and later)."""

    conf: str = ""
    max_split_size: int | None = None
    garbage_collection_threshold: float = 0.0
    expandable_segments: bool = False
    roundup_power2_divisions: tuple[int, ...] = ()
    """Sixteen entries, for 1 MiB up to 32 GiB, or none."""


@dataclass(frozen=True)
class Snapshot:
    devices: dict[int, DeviceSnapshot]
    """Only devices that have a segment or an event."""
    stacks: list[Stack]
    """Each distinct stack once. The `stack` columns index this list."""
    settings: RecordedSettings | None = None
    annotations: list[Annotation] = field(default_factory=list)
