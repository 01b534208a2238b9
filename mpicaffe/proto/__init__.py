"""Public: `caffe.proto`."""

from mpicaffe.proto import caffe_pb2

__all__ = ["caffe_pb2"]
