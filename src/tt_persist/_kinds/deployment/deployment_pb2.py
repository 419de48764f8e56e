"""Generated from tt_persist/_kinds/deployment/deployment.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from google.protobuf import empty_pb2 as _
from temporalio.api.deployment.v1 import message_pb2 as _
from temporalio.api.enums.v1 import task_queue_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n-tt_persist/_kinds/deployment/deployment.proto\x12\rtt_persist.v1\x1a\x1bgoogle/protobuf/empty.proto\x1a(temporal/api/deployment/v1/message.proto\x1a&temporal/api/enums/v1/task_queue.proto"\xc9\x02\n\x0fDeploymentState\x12"\n\rcreated_at_ns\x18\x01 \x01(\x03R\x0bcreatedAtNs\x12*\n\x11create_request_id\x18\x02 \x01(\tR\x0fcreateRequestId\x12C\n\x07routing\x18\x03 \x01(\x0b2).temporal.api.deployment.v1.RoutingConfigR\x07routing\x12)\n\x10manager_identity\x18\x04 \x01(\tR\x0fmanagerIdentity\x124\n\x16last_modifier_identity\x18\x05 \x01(\tR\x14lastModifierIdentity\x12$\n\x0emodified_at_ns\x18\x06 \x01(\x03R\x0cmodifiedAtNs\x12\x1a\n\x08sequence\x18\x07 \x01(\x03R\x08sequence"\x98\x02\n\x11DeploymentVersion\x12i\n\x07summary\x18\x01 \x01(\x0b2O.temporal.api.deployment.v1.WorkerDeploymentInfo.WorkerDeploymentVersionSummaryR\x07summary\x12*\n\x11create_request_id\x18\x02 \x01(\tR\x0fcreateRequestId\x124\n\x16last_modifier_identity\x18\x03 \x01(\tR\x14lastModifierIdentity\x126\n\x06queues\x18\x04 \x03(\x0b2\x1e.tt_persist.v1.DeploymentQueueR\x06queues"_\n\x0fDeploymentQueue\x12\x12\n\x04name\x18\x01 \x01(\tR\x04name\x128\n\x04type\x18\x02 \x01(\x0e2$.temporal.api.enums.v1.TaskQueueTypeR\x04type"\x8e\x01\n\nStaleQueue\x124\n\x05queue\x18\x01 \x01(\x0b2\x1e.tt_persist.v1.DeploymentQueueR\x05queue\x12%\n\x0efirst_sequence\x18\x02 \x01(\x03R\rfirstSequence\x12#\n\rlast_sequence\x18\x03 \x01(\x03R\x0clastSequence"M\n\rDrainageCheck\x12\x1a\n\tdue_at_ns\x18\x01 \x01(\x03R\x07dueAtNs\x12 \n\x0cis_under_way\x18\x02 \x01(\x08R\nisUnderWay"~\n\x10DeploymentIntent\x129\n\x0bsync_queues\x18\x01 \x01(\x0b2\x16.google.protobuf.EmptyH\x00R\nsyncQueues\x12\'\n\x0echeck_drainage\x18\x02 \x01(\tH\x00R\rcheckDrainageB\x06\n\x04workb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._kinds.deployment.deployment_pb2", globals())
