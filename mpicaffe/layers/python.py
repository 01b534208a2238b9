"""Python: a layer whose code is a class of the user's, written for pycaffe."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.errors import UserError, require, suggestion
from mpicaffe.formats import schema
from mpicaffe.layers import base
from mpicaffe.layers.base import Blobs, register_layer
from mpicaffe.layers.blob_vec import BlobsAttribute, BlobVec
from mpicaffe.layers.needs import LayerState, Needs
from mpicaffe.layers.python_modules import import_layer_module, note_python_2
from mpicaffe.layers.user_code.source_state import create_state
from mpicaffe.layers.user_code.state import needs_of

# The attributes that a Python layer gets from us, which are no part of its state.
_GIVEN = ("add_parameter", "blobs", "param", "param_propagate_down", "param_str", "phase", "type")


class Layer(base.Layer):
    """The base of Python layers and of registered layers.

    Public: `setup`, `reshape`, `forward`, `backward`, `add_parameter`, `param`, `param_str`,
    `phase`, `type`, `blobs` and `param_propagate_down`. See docs/extending.md and docs/pycaffe.md.
    """

    blobs = BlobsAttribute()
    works_in_place = True

    def __init__(self, param: schema.LayerParameter, *place_in_net: Any) -> None:
        # A Python layer has no place of its own, so its attributes cannot clash with the net's.
        if place_in_net:
            super().__init__(param, *place_in_net)
            self.blobs = BlobVec(self)
        self.param = param
        self.phase = param.phase
        self.type = param.type
        self.param_str = param.python_param.param_str
        if place_in_net:
            self.__given = {*vars(self), *_GIVEN, "_Layer__given"}

    def needs_of_ranks(self) -> Needs:
        return needs_of(self, has_bottoms=bool(self.param.bottom))

    def create_state(self) -> LayerState:
        return create_state(self, self, self.__given)


@register_layer("Python")
class Python(base.Layer):
    always_reshapes = works_in_place = True
    instance: Layer

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.blobs = blobs = BlobVec(self)
        self._copies: list[_SetupArray] = []
        with self._users_code([], "its module"):
            self.instance = self._instantiate(blobs)
        with self._users_code([*bottom, *top], "setup"):
            self.instance.setup(bottom, top)
        kind = type(self.instance)
        require(kind.forward is not Layer.forward, f'"{kind.__name__}" has no forward method')
        self._copies = [
            _SetupArray(blob, name)
            for blob in blobs
            for name, storage in (("data", blob.values), ("diff", blob.grads))
            if storage.exposed
        ]

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        with self._users_code([*bottom, *top], "reshape"):
            self.instance.reshape(bottom, top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        with self._users_code([*bottom, *top], "forward"):
            self.instance.forward(bottom, top)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if not (bottom or self.blobs) and type(self.instance).backward is Layer.backward:
            return  # a data layer, under force_backward
        self.instance.param_propagate_down = self.param_propagate_down
        with self._users_code([*bottom, *top], "backward"):
            self.instance.backward(top, propagate_down, bottom)

    def needs_of_ranks(self) -> Needs:
        return needs_of(self.instance, has_bottoms=bool(self.param.bottom))

    def create_state(self) -> LayerState:
        parameters = [
            name
            for name, value in vars(self.instance).items()
            if any(copy.holds(value) for copy in self._copies)
        ]
        return create_state(self, self.instance, (*_GIVEN, *parameters))

    def _instantiate(self, blobs: BlobVec) -> Layer:
        options = self.param.python_param
        require(options.module and options.layer, "python_param needs a module and a layer")
        module = import_layer_module(options.module)
        where = f'the module "{options.module}" ({getattr(module, "__file__", None) or "no file"})'
        if not hasattr(module, options.layer):
            hint = suggestion(options.layer, dir(module))
            raise UserError(f'{where} has no class "{options.layer}"{hint}')
        found: Any = getattr(module, options.layer)
        require(
            isinstance(found, type) and issubclass(found, Layer),
            f'"{options.layer}" in {where} is not a subclass of mpicaffe.Layer',
        )
        instance = found.__new__(found)
        instance.blobs = blobs
        if found.add_parameter is Layer.add_parameter:
            instance.add_parameter = partial(base.Layer.add_parameter, weakref.proxy(self))
        Layer.__init__(instance, self.param)
        instance.__init__(self.param)
        return instance

    @contextmanager
    def _users_code(self, blobs: Blobs, part: str) -> Iterator[None]:
        """Bring the arrays that the user has kept up to date, and name the layer on an error."""
        for blob in (*blobs, *self.blobs):
            blob.values.publish()
            blob.grads.publish()
        stale = [copy for copy in self._copies if copy.refresh()]
        try:
            yield
        except Exception as error:
            error.add_note(f'(in {part} of the Python layer "{self.param.name}")')
            note_python_2(error)
            raise
        for copy in stale:
            copy.write_back()


class _SetupArray:
    """A parameter's array as `setup` got it. It may be kept, though the parameter has moved."""

    def __init__(self, blob: Blob, kind: str) -> None:
        self._blob, self._kind = blob, kind
        self._array: np.ndarray = getattr(blob, kind)

    def holds(self, value: object) -> bool:
        return isinstance(value, np.ndarray) and np.may_share_memory(value, self._array)

    def refresh(self) -> bool:
        """Returns whether it is a copy by now."""
        current = getattr(self._blob, self._kind)
        if current.shape != self._array.shape or np.may_share_memory(current, self._array):
            return False
        self._array[...] = current
        self._before = current.copy()
        return True

    def write_back(self) -> None:
        if not np.array_equal(self._array, self._before, equal_nan=True):
            getattr(self._blob, self._kind)[...] = self._array
