"""Generated from tt_persist/_kinds/activity/activity.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from temporalio.api.activity.v1 import message_pb2 as _
from temporalio.api.common.v1 import message_pb2 as _
from temporalio.api.enums.v1 import activity_pb2 as _
from temporalio.api.sdk.v1 import user_metadata_pb2 as _
from tt_persist._kinds.base import attempts_pb2 as _
from tt_persist._kinds.base import dispatch_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n)tt_persist/_kinds/activity/activity.proto\x12\rtt_persist.v1\x1a&temporal/api/activity/v1/message.proto\x1a$temporal/api/common/v1/message.proto\x1a$temporal/api/enums/v1/activity.proto\x1a\'temporal/api/sdk/v1/user_metadata.proto\x1a%tt_persist/_kinds/base/attempts.proto\x1a%tt_persist/_kinds/base/dispatch.proto"\x8b\x06\n\rActivityState\x12:\n\x08activity\x18\x01 \x01(\x0b2\x1e.tt_persist.v1.PendingActivityR\x08activity\x12F\n\x06status\x18\x02 \x01(\x0e2..temporal.api.enums.v1.ActivityExecutionStatusR\x06status\x12\x1d\n\nrequest_id\x18\x03 \x01(\tR\trequestId\x12U\n\x11search_attributes\x18\x04 \x01(\x0b2(.temporal.api.common.v1.SearchAttributesR\x10searchAttributes\x121\n\x15earlier_started_at_ns\x18\x05 \x01(\x03R\x12earlierStartedAtNs\x12M\n\x0ccancellation\x18\x06 \x01(\x0b2).tt_persist.v1.ActivityState.CancellationR\x0ccancellation\x124\n\x16termination_request_id\x18\x07 \x01(\tR\x14terminationRequestId\x12L\n\x07outcome\x18\x08 \x01(\x0b22.temporal.api.activity.v1.ActivityExecutionOutcomeR\x07outcome\x12 \n\x0cclosed_at_ns\x18\t \x01(\x03R\nclosedAtNs\x12*\n\x11retained_until_ns\x18\n \x01(\x03R\x0fretainedUntilNs\x12$\n\x0estart_delay_ns\x18\x0b \x01(\x03R\x0cstartDelayNs\x12#\n\rnexus_context\x18d \x01(\x0cR\x0cnexusContext\x1aa\n\x0cCancellation\x12\x1d\n\nrequest_id\x18\x01 \x01(\tR\trequestId\x12\x1a\n\x08identity\x18\x02 \x01(\tR\x08identity\x12\x16\n\x06reason\x18\x03 \x01(\tR\x06reason"\xfb\x01\n\rActivityInput\x126\n\x05input\x18\x01 \x01(\x0b2 .temporal.api.common.v1.PayloadsR\x05input\x126\n\x06header\x18\x02 \x01(\x0b2\x1e.temporal.api.common.v1.HeaderR\x06header\x12F\n\ruser_metadata\x18\x03 \x01(\x0b2!.temporal.api.sdk.v1.UserMetadataR\x0cuserMetadata\x122\n\x05links\x18\x04 \x03(\x0b2\x1c.temporal.api.common.v1.LinkR\x05links"\x82\x01\n\nAttachment\x12\x1a\n\x08position\x18\x01 \x01(\x05R\x08position\x12$\n\x0ehas_request_id\x18\x02 \x01(\x08R\x0chasRequestId\x122\n\x05links\x18\x03 \x03(\x0b2\x1c.temporal.api.common.v1.LinkR\x05links"\xac\x01\n\rEarlierStarts\x12:\n\x06starts\x18\x01 \x03(\x0b2".tt_persist.v1.EarlierStarts.StartR\x06starts\x1a_\n\x05Start\x12\x1d\n\nrequest_id\x18\x01 \x01(\tR\trequestId\x12\x15\n\x06run_id\x18\x02 \x01(\tR\x05runId\x12 \n\x0cclosed_at_ns\x18\x03 \x01(\x03R\nclosedAtNs"E\n\x0eActivityIntent\x123\n\x08dispatch\x18\x01 \x01(\x0b2\x17.tt_persist.v1.DispatchR\x08dispatchb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._kinds.activity.activity_pb2", globals())
