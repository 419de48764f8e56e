"""Generated from tt_persist/_cluster/nexus.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from google.protobuf import timestamp_pb2 as _
from temporalio.api.common.v1 import message_pb2 as _
from temporalio.api.failure.v1 import message_pb2 as _
from temporalio.api.nexus.v1 import message_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n\x1ftt_persist/_cluster/nexus.proto\x12\rtt_persist.v1\x1a\x1fgoogle/protobuf/timestamp.proto\x1a$temporal/api/common/v1/message.proto\x1a%temporal/api/failure/v1/message.proto\x1a#temporal/api/nexus/v1/message.proto"\xb5\x01\n\x0cNexusOutcome\x12=\n\x08response\x18\x01 \x01(\x0b2\x1f.temporal.api.nexus.v1.ResponseH\x00R\x08response\x12<\n\x07failure\x18\x02 \x01(\x0b2 .temporal.api.failure.v1.FailureH\x00R\x07failure\x12\x1d\n\ttimed_out\x18\x03 \x01(\x08H\x00R\x08timedOutB\t\n\x07outcome"\xe0\x03\n\x18CompleteOperationRequest\x12%\n\x0ecallback_token\x18\x01 \x01(\tR\rcallbackToken\x129\n\x06result\x18\x02 \x01(\x0b2\x1f.temporal.api.common.v1.PayloadH\x00R\x06result\x12<\n\x07failure\x18\x03 \x01(\x0b2 .temporal.api.failure.v1.FailureH\x00R\x07failure\x12F\n\x0ccancellation\x18\x04 \x01(\x0b2 .temporal.api.failure.v1.FailureH\x00R\x0ccancellation\x129\n\nclose_time\x18\x05 \x01(\x0b2\x1a.google.protobuf.TimestampR\tcloseTime\x12\'\n\x0foperation_token\x18\x06 \x01(\tR\x0eoperationToken\x129\n\nstart_time\x18\x07 \x01(\x0b2\x1a.google.protobuf.TimestampR\tstartTime\x122\n\x05links\x18\x08 \x03(\x0b2\x1c.temporal.api.common.v1.LinkR\x05linksB\t\n\x07outcome"\xb7\x01\n\rCallbackToken\x12!\n\x0cnamespace_id\x18\x01 \x01(\tR\x0bnamespaceId\x12\x1f\n\x0bworkflow_id\x18\x02 \x01(\tR\nworkflowId\x12\x15\n\x06run_id\x18\x03 \x01(\tR\x05runId\x12,\n\x12scheduled_event_id\x18\x04 \x01(\x03R\x10scheduledEventId\x12\x1d\n\nrequest_id\x18\x05 \x01(\tR\trequestId"t\n\x12RegisteredEndpoint\x12;\n\x08endpoint\x18\x01 \x01(\x0b2\x1f.temporal.api.nexus.v1.EndpointR\x08endpoint\x12!\n\x0cnamespace_id\x18\x02 \x01(\tR\x0bnamespaceId"2\n\x14ReadEndpointsRequest\x12\x1a\n\x08revision\x18\x01 \x01(\x03R\x08revision"\x8d\x01\n\rEndpointTable\x12\x1a\n\x08revision\x18\x01 \x01(\x03R\x08revision\x12?\n\tendpoints\x18\x02 \x03(\x0b2!.tt_persist.v1.RegisteredEndpointR\tendpoints\x12\x1f\n\x0bsigning_key\x18\x03 \x01(\x0cR\nsigningKeyb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._cluster.nexus_pb2", globals())
