"""Generated from tt_persist/_api/outbox.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from temporalio.api.workflowservice.v1 import request_response_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n\x1ctt_persist/_api/outbox.proto\x12\rtt_persist.v1\x1a6temporal/api/workflowservice/v1/request_response.proto"\xe5\x02\n\rOutboxRequest\x12\x1c\n\nmade_at_ns\x18\x01 \x01(\x03R\x08madeAtNs\x12V\n\x05start\x18\x02 \x01(\x0b2>.temporal.api.workflowservice.v1.StartWorkflowExecutionRequestH\x00R\x05start\x12Y\n\x06signal\x18\x03 \x01(\x0b2?.temporal.api.workflowservice.v1.SignalWorkflowExecutionRequestH\x00R\x06signal\x12v\n\x11signal_with_start\x18\x04 \x01(\x0b2H.temporal.api.workflowservice.v1.SignalWithStartWorkflowExecutionRequestH\x00R\x0fsignalWithStartB\x0b\n\toperation"\\\n\x12ApplyOutboxRequest\x12\x0e\n\x02id\x18\x01 \x01(\x03R\x02id\x126\n\x07request\x18\x02 \x01(\x0b2\x1c.tt_persist.v1.OutboxRequestR\x07request"1\n\x13ApplyOutboxResponse\x12\x1a\n\x08consumed\x18\x01 \x01(\x08R\x08consumedb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._api.outbox_pb2", globals())
