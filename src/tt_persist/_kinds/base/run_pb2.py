"""Generated from tt_persist/_kinds/base/run.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder


DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n tt_persist/_kinds/base/run.proto\x12\rtt_persist.v1"\xe0\x01\n\x0bStoredState\x12\x12\n\x04body\x18\x01 \x01(\x0cR\x04body\x12A\n\x07entries\x18\x02 \x03(\x0b2\'.tt_persist.v1.StoredState.EntriesEntryR\x07entries\x12\x1c\n\nwake_at_ns\x18\x03 \x01(\x03R\x08wakeAtNs\x12 \n\x0cwake_task_id\x18\x04 \x01(\x03R\nwakeTaskId\x1a:\n\x0cEntriesEntry\x12\x10\n\x03key\x18\x01 \x01(\tR\x03key\x12\x14\n\x05value\x18\x02 \x01(\x0cR\x05value:\x028\x01b\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._kinds.base.run_pb2", globals())
