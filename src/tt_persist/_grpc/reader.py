"""The frame parser, which turns a client's bytes into well-formed frames and header blocks."""

from collections.abc import Callable

from tt_persist._grpc import frames
from tt_persist._grpc.allowance import WORK_PER_ITERATION, Allowance
from tt_persist._grpc.frames import HEADER, HEADER_BYTES, ErrorCode, ProtocolError
from tt_persist._grpc.headers import HEADER_LIST_BYTES
from tt_persist._grpc.streams import Http2Streams

_PRIORITY_BYTES = 5
_PING_BYTES = 8
_GOAWAY_BYTES = 8
_SETTINGS_PER_FRAME = 100
_SCANT_BYTES = 64
"""The payload size below which a frame that ends nothing counts as overhead."""


class FrameReader:
    """The parser of what follows the client's preface. A fault raises `ProtocolError`."""

    def __init__(
        self, streams: Http2Streams, on_ping: Callable[[bytes, int], None], allowance: Allowance
    ) -> None:
        self._streams, self._on_ping, self._allowance = streams, on_ping, allowance
        self._unread = b""
        self._has_settings = False
        self._open_block: tuple[int, int, bytearray] | None = None

    @property
    def open_block_bytes(self) -> int:
        return 0 if self._open_block is None else len(self._open_block[2])

    def read(self, data: bytes) -> bool:
        """Parse the data. Return False if the allowance ran out first: then call again later."""
        allowance = self._allowance
        allowance.work_left = WORK_PER_ITERATION
        allowance.transferred_bytes += len(data)
        if self._unread:
            data = self._unread + data
        offset, size = 0, len(data)
        while size - offset >= HEADER_BYTES and allowance.work_left > 0:
            word, flags, stream_id = HEADER.unpack_from(data, offset)
            length, frame_type = word >> 8, word & 0xFF
            if length > frames.DEFAULT_FRAME_BYTES:
                raise ProtocolError("a frame is too large", ErrorCode.FRAME_SIZE)
            start = offset + HEADER_BYTES
            if (end := start + length) > size:
                break
            payload, offset = data[start:end], end
            stream_id &= frames.MAX_STREAM_ID
            allowance.work_left -= 1
            if not self._has_settings and (frame_type != frames.SETTINGS or flags & frames.ACK):
                raise ProtocolError("a client's first frame is its settings")
            if self._open_block is not None:
                self._on_continuation(frame_type, flags, stream_id, payload)
            elif frame_type == frames.DATA:
                if flags & frames.PADDED:
                    payload = frames.unpadded(payload)
                ends = flags & frames.END_STREAM
                if not ends and len(payload) < _SCANT_BYTES:
                    allowance.count_overhead()
                self._streams.on_data(stream_id, payload, length - len(payload), ends)
            elif frame_type == frames.HEADERS:
                self._on_headers(flags, stream_id, payload)
            elif frame_type == frames.RST_STREAM:
                frames.require_length(payload, frames.WORD.size)
                self._streams.on_reset(stream_id)
            else:
                allowance.count_overhead()
                self._on_control(frame_type, flags, stream_id, payload)
        self._unread = data[offset:]
        return allowance.work_left > 0

    def _on_headers(self, flags: int, stream_id: int, block: bytes) -> None:
        if not stream_id & 1:
            raise ProtocolError("a client's stream IDs are odd")
        if flags & frames.PADDED:
            block = frames.unpadded(block)
        if flags & frames.HAS_PRIORITY:
            _check_priority(stream_id, block[:_PRIORITY_BYTES])
            block = block[_PRIORITY_BYTES:]
        if flags & frames.END_HEADERS:
            self._streams.on_header_block(stream_id, block, flags & frames.END_STREAM)
        else:
            self._open_block = flags, stream_id, bytearray(block)

    def _on_continuation(self, frame_type: int, flags: int, stream_id: int, part: bytes) -> None:
        assert self._open_block is not None
        first_flags, open_stream_id, block = self._open_block
        if frame_type != frames.CONTINUATION or stream_id != open_stream_id:
            raise ProtocolError("a header block was interrupted")
        block += part
        if len(block) > HEADER_LIST_BYTES:
            raise ProtocolError("the headers exceed 64 KiB", ErrorCode.ENHANCE_YOUR_CALM)
        if flags & frames.END_HEADERS:
            self._open_block = None
            self._streams.on_header_block(stream_id, bytes(block), first_flags & frames.END_STREAM)
        elif len(part) < _SCANT_BYTES:
            self._allowance.count_overhead()

    def _on_control(self, frame_type: int, flags: int, stream_id: int, payload: bytes) -> None:
        if frame_type in (frames.PING, frames.SETTINGS, frames.GOAWAY) and stream_id:
            raise ProtocolError("a frame for the connection names a stream")
        if frame_type == frames.WINDOW_UPDATE:
            frames.require_length(payload, frames.WORD.size)
            if not (increment := frames.WORD.unpack(payload)[0] & frames.MAX_WINDOW):
                raise ProtocolError("a window update of zero")
            self._streams.on_window_update(stream_id, increment)
        elif frame_type == frames.PING:
            frames.require_length(payload, _PING_BYTES)
            self._on_ping(payload, flags & frames.ACK)
        elif frame_type == frames.SETTINGS and flags & frames.ACK:
            frames.require_length(payload, 0)
        elif frame_type == frames.SETTINGS:
            self._has_settings = True
            self._streams.on_settings(_settings_of(payload))
        elif frame_type == frames.PRIORITY:
            _check_priority(stream_id, payload)
        elif frame_type == frames.GOAWAY:
            frames.require_length(payload[:_GOAWAY_BYTES], _GOAWAY_BYTES)
        elif frame_type in (frames.PUSH_PROMISE, frames.CONTINUATION):
            raise ProtocolError("an unexpected frame")


def _check_priority(stream_id: int, priority: bytes) -> None:
    frames.require_length(priority, _PRIORITY_BYTES)
    if stream_id in (0, frames.WORD.unpack_from(priority)[0] & frames.MAX_STREAM_ID):
        raise ProtocolError("a priority names no stream, or makes one depend on itself")


def _settings_of(payload: bytes) -> dict[int, int]:
    count = len(payload) // frames.SETTING.size
    frames.require_length(payload, count * frames.SETTING.size)
    if count > _SETTINGS_PER_FRAME:
        raise ProtocolError("too many settings", ErrorCode.ENHANCE_YOUR_CALM)
    settings = list(frames.SETTING.iter_unpack(payload))
    for name, value in settings:
        if name == frames.INITIAL_WINDOW_SIZE and value > frames.MAX_WINDOW:
            raise ProtocolError("the initial window is too large", ErrorCode.FLOW_CONTROL)
        if (name == frames.ENABLE_PUSH and value > 1) or (
            name == frames.MAX_FRAME_SIZE
            and not frames.DEFAULT_FRAME_BYTES <= value <= frames.MAX_FRAME_BYTES
        ):
            raise ProtocolError("a setting is out of range")
    return dict(settings)
