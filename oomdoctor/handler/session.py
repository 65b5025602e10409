"""Wires the handler into one process, from the import of torch to the program's end."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from oomdoctor.handler import allocator, hooks, limits, memory_errors, process
from oomdoctor.handler.evidence import Collector
from oomdoctor.handler.farewell import Farewell
from oomdoctor.handler.guard import contained
from oomdoctor.handler.host import HostMemory
from oomdoctor.handler.job import Job
from oomdoctor.handler.moment import Moment
from oomdoctor.handler.options import Options
from oomdoctor.handler.peers import Peers, Segments
from oomdoctor.handler.recorder import Recorder
from oomdoctor.handler.watcher import Watcher
from oomdoctor.units import MIB


class Session:
    def __init__(self, options: Callable[[], Options]) -> None:
        self._options = options
        self._job = Job()
        self._in_notebook = False
        self._begin_process()

    def _begin_process(self) -> None:
        """Also runs in a forked child, which must share no lock, thread or failure with its parent."""
        self._pid = os.getpid()
        self._watcher = Watcher()
        self._peers = Peers(self._job, self._leave_peer_bundle)
        self._collector = Collector(self._options, self._watcher, self._peers)
        self._farewell = Farewell(self._options, self._job)
        self._recorder = Recorder(self._capture, self._farewell.announce, self._farewell.is_blamed)
        self._main_frame = hooks.MainFrame()
        self._exit_is_error: bool | None = None
        self._has_joined = False
        self._has_ended = False

    def start(self) -> None:
        self._join(uses_cuda=False)
        allocator.when_cuda_starts(self._cuda_started)
        allocator.yield_history_on_request()
        hooks.on_uncaught_error(self._uncaught, lambda error: self._recorder.thread_died(error))
        hooks.on_exit(self._exit_requested, self._end)
        hooks.on_error_formatted(lambda error: self._recorder.caught(error))
        hooks.on_cuda_error_made(lambda error: self._recorder.raised(error))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)
        if shell := process.notebook():
            self._in_notebook = True
            shell.events.register("post_run_cell", self._cell_ended)

    def capture(self) -> Path | None:
        path = self._recorder.requested("request")
        if path:
            with contained("upload the bundle"):
                self._farewell.keep(path)
        return path

    def _join(self, uses_cuda: bool) -> None:
        self._has_joined = True
        self._job.join(uses_cuda)
        self._watcher.start(self._tick)

    def _forked(self) -> None:
        """A child stays idle unless it starts CUDA, which a DataLoader's workers never do."""
        with contained("follow a fork"):
            self._farewell.disown()
            self._begin_process()

    def _cuda_started(self) -> None:
        with contained("record the allocator's history"):
            allocator.record_history(self._options().max_entries)
        with contained("observe the allocator"):
            self._recorder.is_observing = allocator.attach_observer(hooks.uncompiled(self._observe))
            self._join(uses_cuda=True)

    def _observe(self, device: int, size: int, limit: int, free: int) -> None:
        with contained("record the failure"):  # An error from here would replace the program's OutOfMemoryError.
            self._recorder.observed(device, size, limit, free)

    def _capture(self, moment: Moment, frames: list[FrameType] | None) -> None:
        with contained("prepare the report"):
            self._main_frame.remember()
            if moment.is_device_failure and not moment.earlier_failures:
                self._farewell.prepare(moment)
        if self._in_notebook:  # Modules are edited and reloaded all the time there.
            self._collector.code_loaded = moment.time
        self._collector.capture(moment, frames)
        if moment.is_device_failure:
            self._collector.withdraw_peer_bundle()

    def _leave_peer_bundle(self, segments: Segments, device: int) -> str | None:
        latest = self._recorder.ledger.latest
        return self._collector.capture_as_peer(segments, device) if not latest or latest.recovered else None

    def _tick(self, host: HostMemory | None) -> None:
        if allocator.cuda_is_started():
            self._peers.answer_if_asked()
        self._recorder.check_progress()
        if host and not self._recorder.host_alarm:
            self._check_host(host)

    def _check_host(self, host: HostMemory) -> None:
        reserve = (self._options().host_reserve_mib or 0) * MIB or host.default_reserve()
        if host.available < reserve and self._speaks_for_host() and (path := self._recorder.host_memory_is_low()):
            self._farewell.warn_of_kill(path)

    def _speaks_for_host(self) -> bool:
        """Once a process of the job uses the GPU, its launcher and data loaders leave the capture to it."""
        return allocator.cuda_is_started() or not any(member["uses_cuda"] for member in self._job.members().values())

    def _uncaught(self, error: BaseException) -> None:
        self._exit_is_error = True
        self._died(error)
        self._farewell.begin(job_failed=True)
        if hasattr(sys, "ps1"):  # The prompt comes back.
            self._farewell.wait()

    def _died(self, error: BaseException | None, wind_down_seconds: float = 0) -> None:
        # A pool hands its worker's error to the parent, which then has nothing of its own to show.
        if not (memory_errors.find(error) and not self._recorder.ledger.latest and self._farewell.blame_a_worker()):
            self._recorder.died(error, wind_down_seconds)

    def _exit_requested(self, is_error: bool) -> None:
        self._exit_is_error = is_error
        if is_error and self._has_joined:
            self._died(sys.exc_info()[1], limits.WIND_DOWN_SECONDS)

    def _cell_ended(self, result: Any) -> None:
        with contained("report on the cell"):
            self._recorder.cell_ended(getattr(result, "error_in_exec", None))
            self._farewell.show_in_cell()

    def _end(self) -> None:
        if self._has_ended or not self._has_joined or self._pid != os.getpid():
            return
        self._has_ended = True
        with contained("record how the program ended"):
            self._settle()
        with contained("answer the other ranks"):
            self._watcher.stop()
            if allocator.cuda_is_started():
                self._peers.say_goodbye()
            self._job.announce_end()
        with contained("report"):
            self._farewell.end(bool(self._exit_is_error), self._recorder.ledger)
        self._job.leave()

    def _settle(self) -> None:
        is_settled = self._in_notebook and not self._recorder.ledger.latest  # cell by cell
        if self._exit_is_error is None and not is_settled:
            error = getattr(sys, "last_value", None)  # in case the program's own excepthook took the place of ours
            if error or not self._main_frame.ran_to_its_end():
                self._exit_is_error = True
                self._died(error)
        self._recorder.program_ended()
        latest = self._recorder.ledger.latest
        has_died = latest and latest.recovered is False
        if self._options().capture_at_exit and not has_died and (path := self._recorder.requested("exit")):
            self._farewell.keep(path, show=True)
