"""The messages of proto/saved.proto."""

from mpicaffe.formats.descriptors import load_definitions

globals().update(load_definitions("saved_schema.desc"))
