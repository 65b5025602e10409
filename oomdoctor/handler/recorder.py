"""Turns what happens in the process into moments for the ledger, one thread at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import torch

from oomdoctor.handler import allocator, cards, limits, memory_errors, stacks
from oomdoctor.handler.ledger import Capture, Ledger, went_on_after
from oomdoctor.handler.memory_errors import Kind, Sighting
from oomdoctor.handler.moment import Moment

_TRIGGERS = {Kind.ALLOCATOR: "oom", Kind.DEVICE: "error", Kind.PERHAPS_DEVICE: "error", Kind.HOST: "host_memory"}


class Recorder:
    def __init__(self, capture: Capture, announce: Callable[[Moment], None], is_blamed: Callable[[Path], bool]) -> None:
        self.ledger = Ledger(capture, announce, is_blamed)
        self.is_observing = False
        self.host_alarm: Moment | None = None
        self._capture = capture
        self._announce = announce
        self._lock = threading.Lock()
        self._busy_thread: int | None = None
        self._noting_oom = False

    @contextmanager
    def _turn(self, seconds: float = limits.TURN_SECONDS) -> Iterator[bool]:
        """False for a call that a capture itself set off, such as by a signal or a failing allocation."""
        if self._busy_thread == threading.get_ident() or not self._lock.acquire(timeout=seconds):
            yield False
            return
        try:
            self._busy_thread = threading.get_ident()
            yield True
        finally:
            self._busy_thread = None
            self._lock.release()

    def observed(self, device: int, size: int, limit: int, free: int) -> None:
        same_incident = self._noting_oom  # DataParallel's threads all fail at once.
        with self._turn() as ours:
            if not ours or same_incident:
                return
            self._noting_oom = True
            try:
                frames = stacks.of_backward() if allocator.in_backward() else stacks.of_this_thread()
                figures, node = cards.measure(device, free, limit), allocator.autograd_node()
                failure = Moment("oom", stacks.describe(frames), figures, device, size, autograd_node=node)
                self.ledger.add(failure, frames)
            finally:
                self._noting_oom = False

    def raised(self, error: BaseException) -> None:
        sighting = memory_errors.recognise(error)
        # Without CUDA it was unpickled from a worker. Without a stack it is on its way to the excepthook.
        if sighting and allocator.cuda_is_started() and stacks.of_this_thread():
            with self._turn() as ours:
                if ours:
                    self._failure_behind(sighting, is_new=True)

    def caught(self, error: BaseException) -> None:
        if (sighting := memory_errors.find(error)) and allocator.cuda_is_started():
            with self._turn() as ours:
                if ours:
                    self._failure_behind(sighting)

    def died(self, error: BaseException | None, wind_down_seconds: float = 0) -> None:
        """The program or a cell ended badly: of a memory error, or too soon after a failure to have recovered."""
        with self._turn() as ours:
            if not ours or self._blame(error):
                return
            latest = self.ledger.latest
            if latest and not went_on_after(latest, wind_down_seconds):
                self.ledger.mark_fatal(latest, stacks.of_this_thread())

    def thread_died(self, error: BaseException) -> None:
        if memory_errors.find(error):
            with self._turn() as ours:
                if ours:
                    self._blame(error)

    def cell_ended(self, error: BaseException | None) -> None:
        if error:
            self.died(error)
        self._survived(self.ledger.latest)
        self.ledger.close()

    def program_ended(self) -> None:
        self._survived(self.ledger.latest, self.host_alarm)

    def _survived(self, *moments: Moment | None) -> None:
        with self._turn() as ours:
            for moment in moments:
                if ours and moment and moment.recovered is None:
                    self.ledger.mark_recovered(moment)

    def check_progress(self) -> None:
        """Settles a failure while the job runs, since a job that is later killed cannot."""
        with self._turn(seconds=0) as ours:
            latest = self.ledger.latest
            if ours and latest and latest.recovered is None and went_on_after(latest, limits.SETTLE_SECONDS):
                self.ledger.mark_recovered(latest)

    def host_memory_is_low(self) -> Path | None:
        with self._turn(seconds=0) as ours:
            if not ours:
                return None
            alarm = self.host_alarm = _present("host_memory", stacks.of_main_thread())
            self._capture(alarm, None)  # The program is running, so its objects would change under a walk.
            self._announce(alarm)
            return alarm.bundle

    def requested(self, trigger: str) -> Path | None:
        with self._turn() as ours:
            if not ours or not allocator.cuda_is_started():
                return None
            frames = stacks.of_this_thread()
            moment = _present(trigger, frames)
            moment.earlier_failures = self.ledger.count
            self._capture(moment, frames)
            return moment.bundle

    def _blame(self, error: BaseException | None) -> bool:
        sighting = memory_errors.find(error)
        if sighting and (failure := self._failure_behind(sighting)):
            frames, stack = stacks.of_traceback(sighting.error.__traceback__)
            # Before Python 3.12 an exception may be made only where it is caught, far from the failing line.
            is_deeper = failure.is_from_exception and not sighting.is_relayed and len(stack) > len(failure.stack)
            failure.stack = stack if is_deeper else failure.stack
            self.ledger.mark_fatal(failure, frames, afresh=is_deeper)
            return True
        if error and self.host_alarm and "killed by signal: Killed" in repr(error.args):  # a DataLoader's worker
            self.ledger.mark_fatal(self.host_alarm, [])
            return True
        return False

    def _failure_behind(self, sighting: Sighting, is_new: bool = False) -> Moment | None:
        """The failure that this error tells of, added to the ledger unless it is there already."""
        latest = self.ledger.latest
        if sighting.is_relayed:
            is_ours = latest and latest.message and latest.message.partition(": ")[2] in sighting.message
            return latest if is_ours else None
        if sighting.kind is Kind.ALLOCATOR and (self.is_observing or not allocator.cuda_is_started()):
            if latest and not latest.message and sighting.device in (None, latest.device):
                latest.message = sighting.message
            return latest
        if latest and not is_new and not went_on_after(latest):
            # cuDNN gives up with a vague error of its own once each of its plans has run out of memory.
            follows_oom = sighting.kind is Kind.PERHAPS_DEVICE and not latest.message
            if follows_oom or latest.message == sighting.message:
                latest.message = sighting.message
                return latest
        return self._add_error(sighting)

    def _add_error(self, sighting: Sighting) -> Moment | None:
        frames, stack = stacks.of_traceback(sighting.error.__traceback__)
        if not frames:
            frames = stacks.of_this_thread()
            stack = stacks.describe(frames)
        device = _failing_device(sighting)
        figures = cards.measure(device)
        free = None if device is None else figures[device]["free"]
        if sighting.kind is Kind.PERHAPS_DEVICE and (free is None or free > limits.NEARLY_FULL_BYTES):
            return None
        failure = Moment(_TRIGGERS[sighting.kind], stack, figures, device, sighting.requested, sighting.message)
        failure.is_from_exception = True
        self.ledger.add(failure, frames)
        return failure


def _present(trigger: str, frames: list[FrameType]) -> Moment:
    figures = cards.measure(None)
    fullest = max(figures, key=lambda card: card.get("reserved", 0))["index"] if figures else None
    return Moment(trigger, stacks.describe(frames), figures, fullest)


def _failing_device(sighting: Sighting) -> int | None:
    """The driver's errors name no device. It is the current one, unless the program works only on others."""
    devices = allocator.devices()
    if not devices or sighting.device in devices:
        return sighting.device if devices else None
    reserved = {device: allocator.usage(device).get("reserved", 0) for device in devices}
    current: int = torch.cuda.current_device()
    return current if reserved[current] or not any(reserved.values()) else max(reserved, key=reserved.__getitem__)
