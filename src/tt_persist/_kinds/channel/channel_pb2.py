"""Generated from tt_persist/_kinds/channel/channel.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from tt_persist._api.streams import stream_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n\'tt_persist/_kinds/channel/channel.proto\x12\rtt_persist.v1\x1a$tt_persist/_api/streams/stream.proto"\xca\x02\n\rStoredChannel\x121\n\x05state\x18\x01 \x01(\x0b2\x1b.tt_persist.v1.NotificationR\x05state\x12#\n\rlast_identity\x18\x02 \x01(\tR\x0clastIdentity\x12)\n\x10dropped_sequence\x18\x03 \x01(\x03R\x0fdroppedSequence\x12%\n\x0elistener_count\x18\x04 \x01(\x05R\rlistenerCount\x123\n\x06unsent\x18\x05 \x01(\x0b2\x1b.tt_persist.v1.NotificationR\x06unsent\x125\n\x07sending\x18\x06 \x01(\x0b2\x1b.tt_persist.v1.NotificationR\x07sending\x12#\n\rbase_sequence\x18\x07 \x01(\x03R\x0cbaseSequence"d\n\x0eStoredListener\x12:\n\x08listener\x18\x01 \x01(\x0b2\x1e.tt_persist.v1.ChannelListenerR\x08listener\x12\x16\n\x06ticket\x18\x02 \x01(\tR\x06ticketb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._kinds.channel.channel_pb2", globals())
