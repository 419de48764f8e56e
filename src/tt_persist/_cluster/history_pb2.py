"""Generated from tt_persist/_cluster/history.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder


DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n!tt_persist/_cluster/history.proto\x12\rtt_persist.v1"9\n\x0cRunReference\x12\x15\n\x06run_id\x18\x01 \x01(\tR\x05runId\x12\x12\n\x04kind\x18\x02 \x01(\x05R\x04kindb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._cluster.history_pb2", globals())
