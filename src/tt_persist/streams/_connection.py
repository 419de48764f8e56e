"""Calls to the stream service, with the address and credentials of an SDK client.

The SDK's own connection carries Temporal's services only.
"""

import asyncio
import itertools
import time
from datetime import timedelta
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.service import ConnectConfig, RPCError, RPCStatusCode, TLSConfig

from tt_persist._runtime.backoff import Backoff

Address = dict[str, Any]
"""The fields by which each request names its stream or channel."""
_Response = TypeVar("_Response", bound=Message)
_CALL_SECONDS = 30.0
_BACKOFF = Backoff(first_seconds=0.05, max_seconds=1.0)
TRANSIENT_STATUSES = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)


class Connection:
    """A gRPC channel to the server of an SDK client."""

    def __init__(self, client: Client, patience: timedelta) -> None:
        self.client = client
        self._patience_seconds = patience.total_seconds()
        self._channel = _dial(client.service_client.config)

    async def close(self) -> None:
        await self._channel.close()

    async def call(self, request: Any, response_type: type[_Response]) -> _Response:
        """Call the request's RPC, retrying transient failures. Others raise `RPCError`."""
        method = type(request).__name__.removesuffix("Request")
        request.namespace = self.client.namespace
        send: Any = self._channel.unary_unary(f"/tt_persist.v1.StreamService/{method}")
        data, gives_up_at = request.SerializeToString(), None
        for attempt in itertools.count(1):
            try:
                reply = await send(data, timeout=_CALL_SECONDS, metadata=self._headers())
                break
            except grpc.aio.AioRpcError as error:
                status = RPCStatusCode(error.code().value[0])
                gives_up_at = gives_up_at or time.monotonic() + self._patience_seconds
                if status not in TRANSIENT_STATUSES or time.monotonic() >= gives_up_at:
                    raise RPCError(error.details() or "", status, b"") from None
            await asyncio.sleep(_BACKOFF.seconds_after(attempt))
        return response_type.FromString(reply)

    async def decode(self, bodies: list[Payload], value_type: type[Any]) -> list[Any]:
        hints = None if value_type is object else [value_type] * len(bodies)
        return await self.client.data_converter.decode(bodies, hints) if bodies else []

    def _headers(self) -> tuple[tuple[str, str | bytes], ...]:
        headers = {name.lower(): value for name, value in self.client.rpc_metadata.items()}
        if self.client.api_key:
            headers.setdefault("authorization", f"Bearer {self.client.api_key}")
        return tuple(headers.items())


def _dial(config: ConnectConfig) -> grpc.aio.Channel:
    if config.http_connect_proxy_config is not None:
        raise ValueError("a StreamClient cannot connect through an HTTP proxy")
    options: list[tuple[str, object]] = [
        ("grpc.enable_http_proxy", 0),
        ("grpc.max_receive_message_length", -1),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
    ]
    # As in the SDK, an API key turns TLS on unless it is turned off.
    if not (config.api_key is not None if config.tls is None else config.tls):
        return grpc.aio.insecure_channel(config.target_host, options)
    tls = config.tls if isinstance(config.tls, TLSConfig) else TLSConfig()
    if names := tls.verification_server_name or tls.domain:
        name = names if isinstance(names, str) else names[0]
        options.append(("grpc.ssl_target_name_override", name))
    credentials = grpc.ssl_channel_credentials(
        tls.server_root_ca_cert, tls.client_private_key, tls.client_cert
    )
    return grpc.aio.secure_channel(config.target_host, credentials, options)
