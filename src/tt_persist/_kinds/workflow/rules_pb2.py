"""Generated from tt_persist/_kinds/workflow/rules.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from temporalio.api.rules.v1 import message_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n&tt_persist/_kinds/workflow/rules.proto\x12\rtt_persist.v1\x1a#temporal/api/rules/v1/message.proto"d\n\nStoredRule\x127\n\x04rule\x18\x01 \x01(\x0b2#.temporal.api.rules.v1.WorkflowRuleR\x04rule\x12\x1d\n\nrequest_id\x18\x02 \x01(\tR\trequestIdb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._kinds.workflow.rules_pb2", globals())
