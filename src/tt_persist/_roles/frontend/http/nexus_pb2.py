"""Generated from tt_persist/_roles/frontend/http/nexus.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from google.protobuf import empty_pb2 as _
from temporalio.api.nexus.v1 import message_pb2 as _
from tt_persist._cluster import nexus_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n+tt_persist/_roles/frontend/http/nexus.proto\x12\x15tt_persist.nexus_http\x1a\x1bgoogle/protobuf/empty.proto\x1a#temporal/api/nexus/v1/message.proto\x1a\x1ftt_persist/_cluster/nexus.proto"\x91\x01\n\x18DispatchNexusTaskRequest\x12\x1c\n\tnamespace\x18\x01 \x01(\tR\tnamespace\x12\x1d\n\ntask_queue\x18\x02 \x01(\tR\ttaskQueue\x128\n\x07request\x18\x03 \x01(\x0b2\x1e.temporal.api.nexus.v1.RequestR\x07request"\x86\x01\n\x1dCompleteNexusOperationRequest\x12\x1c\n\tnamespace\x18\x01 \x01(\tR\tnamespace\x12G\n\ncompletion\x18\x02 \x01(\x0b2\'.tt_persist.v1.CompleteOperationRequestR\ncompletion2\xd6\x01\n\tNexusHttp\x12a\n\x11DispatchNexusTask\x12/.tt_persist.nexus_http.DispatchNexusTaskRequest\x1a\x1b.tt_persist.v1.NexusOutcome\x12f\n\x16CompleteNexusOperation\x124.tt_persist.nexus_http.CompleteNexusOperationRequest\x1a\x16.google.protobuf.Emptyb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._roles.frontend.http.nexus_pb2", globals())
