"""Public: the messages and enums of caffe.proto, as protoc's module would define them."""

from mpicaffe.formats.schema import *  # noqa: F403
