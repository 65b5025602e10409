"""A device's allocations up to one moment, with what each was for."""

from functools import cached_property

import numpy as np

from oomdoctor.analysis.calls import Calls
from oomdoctor.analysis.lifetimes import BEFORE_HISTORY, Lifetimes
from oomdoctor.analysis.purposes import Purpose
from oomdoctor.model.snapshot import DeviceSnapshot, Ints, Mask

# A bias or a norm's scale is smaller than the matrix just before it by at least this factor.
_BIAS_RATIO = 8


class History:
    """The array attributes have one entry for each row of `lifetimes`."""

    def __init__(self, device: DeviceSnapshot, lifetimes: Lifetimes, calls: Calls, end: int, known_weights: Mask):
        self.device = device
        self.lifetimes = lifetimes
        self.calls = calls
        self.end = end
        self.alive: Mask = lifetimes.alive_at(end)
        self.traced: Mask = (lifetimes.born != BEFORE_HISTORY) & (lifetimes.born < end)
        self.position: Ints = calls.position[lifetimes.stack]
        self.purpose: Ints = calls.purpose[lifetimes.stack]
        frameless = self.purpose == Purpose.NO_FRAMES
        self.has_frames = bool((self.traced & ~frameless).any())
        if self.has_frames:  # Where stacks are being recorded, only the autograd thread has none.
            self.purpose[self.traced & frameless] = Purpose.BACKWARD
        self.in_model: Mask = calls.enters_model[self.position]
        self._known_weights = known_weights

    def made_for(self, *purposes: Purpose) -> Mask:
        wanted = np.zeros(len(Purpose), bool)
        wanted[list(purposes)] = True
        return wanted[self.purpose]

    @cached_property
    def weights(self) -> Mask:
        return self.alive & (self.made_for(Purpose.WEIGHTS) | self._known_weights)

    @cached_property
    def layer_count(self) -> int:
        """About how many layers with weights there are. No single pass runs through more than these."""
        sizes = self.lifetimes.requested[self.weights | (self.alive & self.made_for(Purpose.MODEL_COPY))]
        before = np.maximum(np.roll(sizes, 1), np.roll(sizes, 2))
        return int(np.count_nonzero(sizes * _BIAS_RATIO > before))

    @cached_property
    def allocated(self) -> Ints:
        """Allocated bytes at each moment of the whole trace."""
        return self.lifetimes.allocated_curve(len(self.device.events))
