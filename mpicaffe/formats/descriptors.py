"""Message classes from a compiled descriptor.

Generated `_pb2` modules refuse older protobuf runtimes and clash with any other
caffe.proto in the process. A descriptor in a private pool does neither.
"""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper


def read_descriptor(resource: str) -> descriptor_pb2.FileDescriptorProto:
    compiled = resources.files(__package__).joinpath(resource).read_bytes()
    (source,) = descriptor_pb2.FileDescriptorSet.FromString(compiled).file
    return source


def definitions(source: descriptor_pb2.FileDescriptorProto) -> dict[str, Any]:
    """The names that protoc's module for this descriptor would define."""
    file = descriptor_pool.DescriptorPool().AddSerializedFile(source.SerializeToString())
    names: dict[str, Any] = {"DESCRIPTOR": file}
    for name, message in file.message_types_by_name.items():
        names[name] = message_factory.GetMessageClass(message)
    for name, enum in file.enum_types_by_name.items():
        names[name] = EnumTypeWrapper(enum)
        names.update({value.name: value.number for value in enum.values})
    return names
