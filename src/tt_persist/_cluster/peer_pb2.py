"""Generated from tt_persist/_cluster/peer.proto by scripts/generate_proto.py. Do not edit."""

from google.protobuf import descriptor_pool as _descriptor_pool
from google.protobuf.internal import builder as _builder

from google.protobuf import any_pb2 as _

DESCRIPTOR = _descriptor_pool.Default().AddSerializedFile(b'\n\x1ett_persist/_cluster/peer.proto\x12\rtt_persist.v1\x1a\x19google/protobuf/any.proto"a\n\x08PeerCall\x12!\n\x0cnamespace_id\x18\x02 \x01(\tR\x0bnamespaceId\x12\x12\n\x04name\x18\x03 \x01(\tR\x04name\x12\x18\n\x07request\x18\x04 \x01(\x0cR\x07requestJ\x04\x08\x01\x10\x02"\xf6\x01\n\tPeerReply\x12\x1c\n\x08response\x18\x01 \x01(\x0cH\x00R\x08response\x126\n\x05error\x18\x02 \x01(\x0b2\x1e.tt_persist.v1.PeerReply.ErrorH\x00R\x05error\x12!\n\x0bwrong_owner\x18\x03 \x01(\tH\x00R\nwrongOwner\x1ae\n\x05Error\x12\x12\n\x04code\x18\x01 \x01(\x05R\x04code\x12\x18\n\x07message\x18\x02 \x01(\tR\x07message\x12.\n\x07details\x18\x03 \x03(\x0b2\x14.google.protobuf.AnyR\x07detailsB\t\n\x07outcomeb\x06proto3')

_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, "tt_persist._cluster.peer_pb2", globals())
