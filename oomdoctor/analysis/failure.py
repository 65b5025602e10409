"""Which device failed, when, and whether the program got over it."""

from dataclasses import dataclass

import numpy as np

from oomdoctor.model.snapshot import Action, DeviceSnapshot, Snapshot

# Clean-up code and error handlers allocate a little; a program that went on training allocates much more often.
RECOVERY_ALLOCATIONS = 20


@dataclass(frozen=True)
class OomEvent:
    device: int
    moment: int
    requested: int
    device_free: int | None
    recovered: bool


def find_oom(snapshot: Snapshot, device: int | None = None) -> OomEvent | None:
    """The earliest OOM event that was fatal or, failing that, the last that was recovered from."""
    candidates = [each for each in snapshot.devices.values() if device in (None, each.index)]
    found = [oom for each in candidates if (oom := _last_oom(each))]

    def time(oom: OomEvent) -> int:
        return int(snapshot.devices[oom.device].events.time_us[oom.moment])

    fatal = [oom for oom in found if not oom.recovered]
    return min(fatal, key=time) if fatal else max(found, key=time, default=None)


def _last_oom(device: DeviceSnapshot) -> OomEvent | None:
    events = device.events
    moments = np.flatnonzero(events.action == Action.OOM)
    if not len(moments):
        return None
    moment = int(moments[-1])
    later_allocations = np.count_nonzero(events.action[moment:] == Action.ALLOC)
    free = int(events.address[moment])
    return OomEvent(
        device=device.index,
        moment=moment,
        requested=int(events.size[moment]),
        device_free=free if free >= 0 else None,
        recovered=bool(later_allocations >= RECOVERY_ALLOCATIONS),
    )
