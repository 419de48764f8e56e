"""Generated from tt_persist/_api/tokens.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder


DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n\x1ctt_persist/_api/tokens.proto\x12\rtt_persist.v1"\xc0\x01\n\x11WorkflowTaskToken\x12!\n\x0cnamespace_id\x18\x01 \x01(\tR\x0bnamespaceId\x12\x1f\n\x0bworkflow_id\x18\x02 \x01(\tR\nworkflowId\x12\x15\n\x06run_id\x18\x03 \x01(\tR\x05runId\x12,\n\x12scheduled_event_id\x18\x04 \x01(\x03R\x10scheduledEventId\x12"\n\rstarted_at_ns\x18\x05 \x01(\x03R\x0bstartedAtNs"\xd7\x01\n\x11ActivityTaskToken\x12!\n\x0cnamespace_id\x18\x01 \x01(\tR\x0bnamespaceId\x12\x1f\n\x0bworkflow_id\x18\x02 \x01(\tR\nworkflowId\x12\x15\n\x06run_id\x18\x03 \x01(\tR\x05runId\x12,\n\x12scheduled_event_id\x18\x04 \x01(\x03R\x10scheduledEventId\x12\x18\n\x07attempt\x18\x05 \x01(\x05R\x07attempt\x12\x1f\n\x0bactivity_id\x18\x06 \x01(\tR\nactivityId"G\n\x14ActivityVersionToken\x12\x15\n\x06run_id\x18\x01 \x01(\tR\x05runId\x12\x18\n\x07version\x18\x02 \x01(\x03R\x07version"m\n\x0eQueryTaskToken\x12!\n\x0cnamespace_id\x18\x01 \x01(\tR\x0bnamespaceId\x12\x1d\n\ntask_queue\x18\x02 \x01(\tR\ttaskQueue\x12\x19\n\x08query_id\x18\x03 \x01(\tR\x07queryId"k\n\x0eNexusTaskToken\x12!\n\x0cnamespace_id\x18\x01 \x01(\tR\x0bnamespaceId\x12\x1d\n\ntask_queue\x18\x02 \x01(\tR\ttaskQueue\x12\x17\n\x07task_id\x18\x03 \x01(\tR\x06taskId"\xbc\x01\n\x10HistoryPageToken\x12\x15\n\x06run_id\x18\x01 \x01(\tR\x05runId\x12\x19\n\x08event_id\x18\x02 \x01(\x03R\x07eventId\x12"\n\rnext_event_id\x18\x03 \x01(\x03R\x0bnextEventId\x12)\n\x10unwritten_events\x18\x04 \x01(\x0cR\x0funwrittenEvents\x12\'\n\x10reads_to_the_end\x18\x05 \x01(\x08R\rreadsToTheEndb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._api.tokens_pb2", globals())
