"""The wire format of streams and channels, which the server and its clients share."""

from tt_persist._api.streams.stream_pb2 import DESCRIPTOR

STREAM_SERVICE = DESCRIPTOR.services_by_name["StreamService"]
