"""The messages of proto/caffe.proto."""

from mpicaffe.formats.descriptors import load_definitions

globals().update(load_definitions("schema.desc"))
