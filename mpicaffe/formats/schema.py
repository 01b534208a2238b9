"""The messages of proto/caffe.proto, with what the forks and plugins add to them."""

from mpicaffe.formats import added_fields as _added_fields

globals().update(_added_fields.definitions())
