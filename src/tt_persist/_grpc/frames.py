"""The constants and the layout of HTTP/2's frames."""

import enum
import struct

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

HEADER = struct.Struct(">IBI")
"""A frame's header: its length and type in one word, then its flags and its stream ID."""
HEADER_BYTES = HEADER.size
WORD = struct.Struct(">I")
SETTING = struct.Struct(">HI")
MAX_WINDOW = MAX_STREAM_ID = 0x7FFFFFFF
DEFAULT_WINDOW = 65_535
DEFAULT_FRAME_BYTES = 16_384
MAX_FRAME_BYTES = 0xFFFFFF

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS = range(5)
PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(5, 10)

END_STREAM = ACK = 0x01
END_HEADERS = 0x04
END_BOTH = END_HEADERS | END_STREAM
PADDED = 0x08
HAS_PRIORITY = 0x20

ENABLE_PUSH, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE = range(2, 5)
MAX_FRAME_SIZE, MAX_HEADER_LIST_SIZE = range(5, 7)


class ErrorCode(enum.IntEnum):
    """The codes that this server sends in RST_STREAM and GOAWAY frames."""

    NONE = 0
    PROTOCOL = 1
    FLOW_CONTROL = 3
    STREAM_CLOSED = 5
    FRAME_SIZE = 6
    REFUSED_STREAM = 7
    CANCEL = 8
    COMPRESSION = 9
    ENHANCE_YOUR_CALM = 11


class ProtocolError(Exception):
    """A fault that ends the connection. The message is sent to the client."""

    def __init__(self, message: str, code: ErrorCode = ErrorCode.PROTOCOL) -> None:
        super().__init__(message)
        self.code = code


def frame(frame_type: int, flags: int, stream_id: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(len(payload) << 8 | frame_type, flags, stream_id) + payload


def word_frame(frame_type: int, stream_id: int, value: int) -> bytes:
    return frame(frame_type, 0, stream_id, WORD.pack(value))


def require_length(payload: bytes, length: int) -> None:
    if len(payload) != length:
        raise ProtocolError("a frame has the wrong length for its type", ErrorCode.FRAME_SIZE)


def unpadded(payload: bytes) -> bytes:
    if not payload or payload[0] >= len(payload):
        raise ProtocolError("a frame's padding is longer than the frame")
    return payload[1 : len(payload) - payload[0]]
