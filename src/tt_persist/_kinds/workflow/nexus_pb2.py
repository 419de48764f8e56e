"""Generated from tt_persist/_kinds/workflow/nexus.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from temporalio.api.failure.v1 import message_pb2 as _
from temporalio.api.history.v1 import message_pb2 as _
from tt_persist._cluster import nexus_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n&tt_persist/_kinds/workflow/nexus.proto\x12\rtt_persist.v1\x1a%temporal/api/failure/v1/message.proto\x1a%temporal/api/history/v1/message.proto\x1a\x1ftt_persist/_cluster/nexus.proto"\xc2\x03\n\x10PendingOperation\x12]\n\tscheduled\x18\x01 \x01(\x0b2?.temporal.api.history.v1.NexusOperationScheduledEventAttributesR\tscheduled\x12&\n\x0fscheduled_at_ns\x18\x02 \x01(\x03R\rscheduledAtNs\x123\n\x05start\x18\x03 \x01(\x0b2\x1d.tt_persist.v1.HandlerRequestR\x05start\x12"\n\rstarted_at_ns\x18\x04 \x01(\x03R\x0bstartedAtNs\x12\'\n\x0foperation_token\x18\x05 \x01(\tR\x0eoperationToken\x129\n\x19cancel_requested_event_id\x18\x06 \x01(\x03R\x16cancelRequestedEventId\x123\n\x16cancel_requested_at_ns\x18\x07 \x01(\x03R\x13cancelRequestedAtNs\x125\n\x06cancel\x18\x08 \x01(\x0b2\x1d.tt_persist.v1.HandlerRequestR\x06cancel"\xe5\x02\n\x0eHandlerRequest\x129\n\x05phase\x18\x01 \x01(\x0e2#.tt_persist.v1.HandlerRequest.PhaseR\x05phase\x12\x15\n\x06due_ns\x18\x02 \x01(\x03R\x05dueNs\x12\x1a\n\x08attempts\x18\x03 \x01(\x05R\x08attempts\x12\x16\n\x06offers\x18\x04 \x01(\x05R\x06offers\x126\n\x18last_attempt_ended_at_ns\x18\x05 \x01(\x03R\x14lastAttemptEndedAtNs\x12C\n\x0clast_failure\x18\x06 \x01(\x0b2 .temporal.api.failure.v1.FailureR\x0blastFailure"P\n\x05Phase\x12\x0c\n\x08UNWANTED\x10\x00\x12\r\n\tSCHEDULED\x10\x01\x12\x0f\n\x0bBACKING_OFF\x10\x02\x12\r\n\tSUCCEEDED\x10\x03\x12\n\n\x06FAILED\x10\x04"\x96\x01\n\x10OperationAttempt\x12,\n\x12scheduled_event_id\x18\x01 \x01(\x03R\x10scheduledEventId\x12\x1b\n\tis_cancel\x18\x02 \x01(\x08R\x08isCancel\x12\x16\n\x06number\x18\x03 \x01(\x05R\x06number\x12\x1f\n\x0bendpoint_id\x18\x04 \x01(\tR\nendpointId"\x9f\x01\n\x14RecordAttemptRequest\x12\x15\n\x06run_id\x18\x01 \x01(\tR\x05runId\x129\n\x07attempt\x18\x02 \x01(\x0b2\x1f.tt_persist.v1.OperationAttemptR\x07attempt\x125\n\x07outcome\x18\x03 \x01(\x0b2\x1b.tt_persist.v1.NexusOutcomeR\x07outcomeb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._kinds.workflow.nexus_pb2", globals())
