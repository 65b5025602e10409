"""Puts a snapshot's parts together, device by device."""

from collections import defaultdict
from typing import Any

from oomdoctor import limits
from oomdoctor.model.snapshot import DeviceSnapshot, Snapshot
from oomdoctor.readers.relevance import ForeignFile
from oomdoctor.readers.snapshot.events import read_events
from oomdoctor.readers.snapshot.extras import read_annotations, read_settings
from oomdoctor.readers.snapshot.fields import (
    DEVICE_COUNT,
    PoolNumbers,
    Raw,
    as_list,
    as_records,
    damaged,
    integers,
    values_of,
    within,
)
from oomdoctor.readers.snapshot.segments import read_segments
from oomdoctor.readers.snapshot.stacks import StackTable


def snapshot_from_raw(raw: Any) -> Snapshot:
    """Checks every type and invariant that later code relies on, and raises InputError where one fails."""
    if isinstance(raw, list) and all(isinstance(first, dict) and "blocks" in first for first in raw[:1]):
        raw = {"segments": raw}  # PyTorch 1.13, and torch.cuda.memory_snapshot() in every version
    if not (isinstance(raw, dict) and "segments" in raw):
        raise ForeignFile("not a PyTorch memory snapshot: it has no segments")
    all_segments = as_records(raw["segments"], "`segments`")
    traces = dict(
        enumerate(as_list(trace, "a trace") for trace in as_list(raw.get("device_traces"), "`device_traces`"))
    )
    if len(traces) > DEVICE_COUNT:
        raise damaged("it has traces of too many devices")
    blocks = sum(len(as_list(blocks, "a segment's blocks")) for blocks in values_of(all_segments, "blocks"))
    limits.EVENTS.check(blocks + sum(map(len, traces.values())), "the snapshot is too long")

    segments = _by_device(all_segments)
    stacks, pools = StackTable(), PoolNumbers()
    devices = {
        index: DeviceSnapshot(
            index, *read_segments(segments[index], stacks, pools), read_events(traces.get(index, []), stacks, pools)
        )
        for index in sorted({*segments, *(index for index, trace in traces.items() if trace)})
    }
    return Snapshot(
        devices=devices,
        stacks=stacks.stacks,
        settings=read_settings(raw.get("allocator_settings")),
        annotations=read_annotations(raw.get("external_annotations")),
    )


def _by_device(segments: list[Raw]) -> defaultdict[int, list[Raw]]:
    what = "a segment's device"
    indices = within(integers(values_of(segments, "device", 0), what), 0, DEVICE_COUNT - 1, what)
    groups = defaultdict(list)
    for index, segment in zip(indices.tolist(), segments, strict=True):
        groups[index].append(segment)
    return groups
