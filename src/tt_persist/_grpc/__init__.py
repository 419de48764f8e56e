"""A gRPC server for unary calls, which runs directly on the event loop.

`grpc.aio` spends more on a call than the engines do, mostly in handing it between threads. This
package speaks the part of HTTP/2 (RFC 9113) that a gRPC server needs, and leaves Huffman codes to
`hpack` and TLS to `asyncio`.
"""

from tt_persist._grpc.calls import GrpcCall, GrpcFailure, GrpcHandler
from tt_persist._grpc.handover import SharedPort, receive_connection, send_connection
from tt_persist._grpc.port import Port, PortProtocol, listen
from tt_persist._grpc.server import Listener

__all__ = [
    "GrpcCall",
    "GrpcFailure",
    "GrpcHandler",
    "Listener",
    "Port",
    "PortProtocol",
    "SharedPort",
    "listen",
    "receive_connection",
    "send_connection",
]
