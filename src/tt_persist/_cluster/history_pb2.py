"""Generated from tt_persist/_cluster/history.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from temporalio.api.enums.v1 import task_queue_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n!tt_persist/_cluster/history.proto\x12\rtt_persist.v1\x1a&temporal/api/enums/v1/task_queue.proto"9\n\x0cRunReference\x12\x15\n\x06run_id\x18\x01 \x01(\tR\x05runId\x12\x12\n\x04kind\x18\x02 \x01(\x05R\x04kind"\x97\x01\n\x18RegisterTaskQueueRequest\x12\x19\n\x08build_id\x18\x01 \x01(\tR\x07buildId\x12\x1d\n\ntask_queue\x18\x02 \x01(\tR\ttaskQueue\x12A\n\ttask_type\x18\x03 \x01(\x0e2$.temporal.api.enums.v1.TaskQueueTypeR\x08taskType"y\n\x15ReadDeploymentRequest\x12\x1d\n\ntask_queue\x18\x01 \x01(\tR\ttaskQueue\x12A\n\ttask_type\x18\x02 \x01(\x0e2$.temporal.api.enums.v1.TaskQueueTypeR\x08taskTypeb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._cluster.history_pb2", globals())
