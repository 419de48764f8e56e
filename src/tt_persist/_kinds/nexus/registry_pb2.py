"""Generated from tt_persist/_kinds/nexus/registry.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder


DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n&tt_persist/_kinds/nexus/registry.proto\x12\rtt_persist.v1"T\n\x15EndpointRegistryState\x12\x1a\n\x08revision\x18\x01 \x01(\x03R\x08revision\x12\x1f\n\x0bchanged_ids\x18\x02 \x03(\tR\nchangedIdsb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._kinds.nexus.registry_pb2", globals())
