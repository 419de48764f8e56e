"""Generated from tt_persist/_kinds/workflow/callbacks.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from temporalio.api.common.v1 import message_pb2 as _
from temporalio.api.workflow.v1 import message_pb2 as _
from tt_persist._cluster import nexus_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n*tt_persist/_kinds/workflow/callbacks.proto\x12\rtt_persist.v1\x1a$temporal/api/common/v1/message.proto\x1a&temporal/api/workflow/v1/message.proto\x1a\x1ftt_persist/_cluster/nexus.proto"\xb5\x01\n\x0eStoredCallback\x12:\n\x04info\x18\x01 \x01(\x0b2&.temporal.api.workflow.v1.CallbackInfoR\x04info\x12.\n\x13attached_request_id\x18\x02 \x01(\tR\x11attachedRequestId\x12\x1a\n\tdue_at_ns\x18\x03 \x01(\x03R\x07dueAtNs\x12\x1b\n\task_count\x18\x04 \x01(\x05R\x08askCount"\x87\x02\n\rLastCallbacks\x125\n\x04owed\x18\x01 \x03(\x0b2!.tt_persist.v1.LastCallbacks.OwedR\x04owed\x12A\n\x07outcome\x18\x02 \x01(\x0b2\'.tt_persist.v1.CompleteOperationRequestR\x07outcome\x1a|\n\x04Owed\x12B\n\x08callback\x18\x01 \x01(\x0b2&.temporal.api.common.v1.Callback.NexusR\x08callback\x120\n\x04link\x18\x02 \x01(\x0b2\x1c.temporal.api.common.v1.LinkR\x04linkb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._kinds.workflow.callbacks_pb2", globals())
