"""Public: the messages and enums of caffe.proto, as protoc's module would define them."""

from mpicaffe.formats import schema as _schema
from mpicaffe.formats.schema import *  # noqa: F403

for _name in _schema.DESCRIPTOR.message_types_by_name:
    getattr(_schema, _name).__module__ = __name__  # where pickle looks for the class
