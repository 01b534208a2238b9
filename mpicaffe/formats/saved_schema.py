"""The messages of proto/saved.proto."""

from mpicaffe.formats.descriptors import definitions, read_descriptor

globals().update(definitions(read_descriptor("saved_schema.desc")))
