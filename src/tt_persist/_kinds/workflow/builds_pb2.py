"""Generated from tt_persist/_kinds/workflow/builds.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from temporalio.api.workflow.v1 import message_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n\'tt_persist/_kinds/workflow/builds.proto\x12\rtt_persist.v1\x1a&temporal/api/workflow/v1/message.proto"\xf5\x01\n\x0bLatestBuild\x12\x19\n\x08build_id\x18\x01 \x01(\tR\x07buildId\x12%\n\x0euse_versioning\x18\x02 \x01(\x08R\ruseVersioning\x12*\n\x11deployed_build_id\x18\x03 \x01(\tR\x0fdeployedBuildId\x12\x1a\n\x08checksum\x18\x04 \x01(\tR\x08checksum\x12\x19\n\x08event_id\x18\x05 \x01(\x03R\x07eventId\x12\x13\n\x05at_ns\x18\x06 \x01(\x03R\x04atNs\x12,\n\x12awaited_other_runs\x18\x07 \x01(\x08R\x10awaitedOtherRuns"n\n\rEarlierBuilds\x12@\n\x06points\x18\x01 \x03(\x0b2(.temporal.api.workflow.v1.ResetPointInfoR\x06points\x12\x1b\n\tbuild_ids\x18\x02 \x03(\tR\x08buildIdsb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._kinds.workflow.builds_pb2", globals())
