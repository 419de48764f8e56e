"""Bounds on the work that one connection can cause (RFC 9113, section 10.5)."""

from tt_persist._grpc.frames import ErrorCode, ProtocolError

WORK_PER_ITERATION = 512
_OVERHEAD_FRAMES = 1000
_OVERHEAD_FRAMES_PER_CALL_EVENT = 4
_BYTES_PER_OVERHEAD_FRAME = 128
_EARLY_RESETS = 10_000


class Allowance:
    """The work that a connection may still cause.

    Frames that advance no call are counted per period, and all work per iteration of the event
    loop. Pings and window updates rightly grow with the traffic, so the traffic of this period and
    the last adds to what is allowed.
    """

    def __init__(self) -> None:
        self.work_left = WORK_PER_ITERATION
        """The work left in this iteration, in units of about what an ordinary frame costs."""
        self.call_events = 0
        """The calls begun and ended. An end counts because a late answer draws pings too."""
        self.transferred_bytes = 0
        self._earned_before = self._overhead_frames = self._early_resets = 0

    def begin_period(self) -> None:
        self._earned_before = self._earned()
        self.call_events = self.transferred_bytes = self._overhead_frames = self._early_resets = 0

    def count_overhead(self, frames: int = 1) -> None:
        self._overhead_frames += frames
        if self._overhead_frames > _OVERHEAD_FRAMES + self._earned_before + self._earned():
            raise ProtocolError("too many frames that carry no call", ErrorCode.ENHANCE_YOUR_CALM)

    def count_early_reset(self) -> None:
        self._early_resets += 1
        if self._early_resets > _EARLY_RESETS:
            raise ProtocolError("too many calls were reset at once", ErrorCode.ENHANCE_YOUR_CALM)

    def _earned(self) -> int:
        by_calls = self.call_events * _OVERHEAD_FRAMES_PER_CALL_EVENT
        return by_calls + self.transferred_bytes // _BYTES_PER_OVERHEAD_FRAME
