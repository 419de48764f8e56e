"""Generated from tt_persist/_kinds/base/dispatch.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from temporalio.api.enums.v1 import task_queue_pb2 as _
from tt_persist._cluster import matching_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n%tt_persist/_kinds/base/dispatch.proto\x12\rtt_persist.v1\x1a&temporal/api/enums/v1/task_queue.proto\x1a"tt_persist/_cluster/matching.proto"\xa6\x03\n\x08Dispatch\x12A\n\ttask_type\x18\x01 \x01(\x0e2$.temporal.api.enums.v1.TaskQueueTypeR\x08taskType\x12\x1d\n\ntask_queue\x18\x02 \x01(\tR\ttaskQueue\x12!\n\x0csticky_queue\x18\x03 \x01(\tR\x0bstickyQueue\x12,\n\x12scheduled_event_id\x18\x04 \x01(\x03R\x10scheduledEventId\x12\x18\n\x07attempt\x18\x05 \x01(\x05R\x07attempt\x12\x1a\n\x08priority\x18\x06 \x01(\x05R\x08priority\x12&\n\x0fscheduled_at_ns\x18\x07 \x01(\x03R\rscheduledAtNs\x12=\n\tdirective\x18< \x01(\x0b2\x1f.tt_persist.v1.VersionDirectiveR\tdirective\x12!\n\x0cfairness_key\x18Z \x01(\tR\x0bfairnessKey\x12\'\n\x0ffairness_weight\x18[ \x01(\x02R\x0efairnessWeightb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._kinds.base.dispatch_pb2", globals())
