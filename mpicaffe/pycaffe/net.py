"""pycaffe's Net."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast, overload

import numpy as np

from mpicaffe import net as core
from mpicaffe.core.blob import Blob
from mpicaffe.core.fixed import FixedList, SetOnce
from mpicaffe.errors import UserError, format_shape, require, suggestion
from mpicaffe.formats import binaryproto, hdf5, schema, snapshot_files
from mpicaffe.formats.contents import Weights
from mpicaffe.formats.files import replacing
from mpicaffe.layers.blob_vec import BlobVec
from mpicaffe.layers.memory_data import MemoryData
from mpicaffe.log import log
from mpicaffe.net.weights import export_weights, load_weights
from mpicaffe.pycaffe import batches, ranks, settings
from mpicaffe.pycaffe.containers import EDIT_PROTOTXT, ByName, Params, as_scripts_see
from mpicaffe.pycaffe.gradients import Diffs
from mpicaffe.pycaffe.lean import blobs_for_script, create_passes
from mpicaffe.pycaffe.nccl import NCCL
from mpicaffe.pycaffe.passes import Hook, publish
from mpicaffe.pycaffe.resuming import Resumption
from mpicaffe.pycaffe.sharing import SharedBlobs

FileName = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]


class Net:
    """A net that a script runs. It is whole on each rank. See docs/pycaffe.md."""

    blobs = SetOnce[ByName[Blob]]()
    params = SetOnce[Params]()
    layers = SetOnce[list[Any]]()  # a Python layer has the methods of its own class
    layer_dict = SetOnce[ByName[Any]]()
    top_names = SetOnce[ByName[list[str]]]()
    bottom_names = SetOnce[ByName[list[str]]]()
    blob_loss_weights = SetOnce[ByName[float]]()
    inputs = SetOnce[list[str]]()
    outputs = SetOnce[list[str]]()
    _ranks = ranks.NetHooks()
    _resumption: Resumption | None = None  # of a solver's net, under --resume

    @overload
    def __init__(
        self,
        network_file: FileName,
        phase: int,
        level: int = 0,
        stages: Iterable[str] | None = None,
        weights: FileName | None = None,
    ) -> None: ...

    @overload
    def __init__(self, network_file: FileName, weights: FileName, phase: int, /) -> None: ...

    def __init__(
        self,
        network_file: FileName,
        phase: Any,
        level: int | None = None,
        stages: Iterable[str] | None = None,
        weights: FileName | None = None,
    ) -> None:
        if isinstance(phase, str | os.PathLike):
            weights, phase, level = phase, level, None
        require(phase in (schema.TRAIN, schema.TEST), "a Net needs a phase: TRAIN or TEST")
        require(not isinstance(stages, str), f'stages must be a list, such as ["{stages}"]')
        context = settings.create_context(alone=True)
        path = os.fspath(network_file)
        param = core.read_model(path, settings.dialect(), [os.fspath(weights)] if weights else [])
        param.state.phase, param.state.level = phase, level or 0
        param.state.stage.extend(stages or ())
        net = core.Net(param, context, origin=path)
        self._adopt(net, SharedBlobs(net), is_solvers=False)
        count = settings.job().communicator.ranks
        if count > 1 and phase == schema.TRAIN:
            self._ranks = ranks.RefuseLocalTraining(net, self._shared, count)
        if weights is not None:
            self.copy_from(weights)

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: np.ndarray,
    ) -> Arrays:
        """Run the layers from `start` to `end`, both included, on any `inputs` given.

        Returns the `data` of the outputs, or of the tops of `end`, and of `blobs`.
        """
        first, last = self._index(start, 0), self._index(end, len(self.layers) - 1)
        wanted = self._named(self.outputs if end is None else self.top_names[end], blobs)
        self._assign(inputs, self.inputs, "input", "data")
        self._forward(first, last)
        return {name: blob.data for name, blob in wanted.items()}

    def backward(
        self,
        diffs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **gradients: np.ndarray,
    ) -> Arrays:
        """Run the layers from `start` back to `end`, from any `gradients` given for the outputs.

        Returns the `diff` of the inputs, or of the bottoms of `end`, and of `diffs`.
        """
        diffs = diffs if isinstance(diffs, str) else list(diffs or ())
        last, first = self._index(start, len(self.layers) - 1), self._index(end, 0)
        wanted = self._named(self.inputs if end is None else self.bottom_names[end], diffs)
        self._assign(gradients, self.outputs, "output", "diff")
        self._backward(last, first)
        for name in diffs or ():
            require(not wanted[name].lacks_gradient, wanted[name].lacks_gradient)
        return Diffs(wanted)

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: Any) -> Arrays:
        """`forward` on any number of items, a batch at a time."""
        extra, results = list(blobs or ()), batches.Results()
        for batch in self._batches(inputs):
            results.add(self.forward(extra, None, None, **batch.arrays), batch)
        return results.joined()

    def forward_backward_all(
        self, blobs: Iterable[str] | None = None, diffs: Iterable[str] | None = None, **arrays: Any
    ) -> tuple[Arrays, Arrays]:
        """`forward` and `backward` on any number of items. `arrays` names inputs and outputs."""
        extra_blobs, extra_diffs = list(blobs or ()), list(diffs or ())
        values, gradients = batches.Results(), batches.Results()
        for batch in self._batches(arrays):
            inputs = {name: batch.arrays.pop(name) for name in self.inputs if name in arrays}
            values.add(self.forward(extra_blobs, None, None, **inputs), batch)
            found = self.backward(extra_diffs, None, None, **batch.arrays)
            gradients.add(found, batch)
        found.update(gradients.joined())
        return values.joined(), found

    def reshape(self) -> None:
        """Carry the inputs' shapes through the net now, instead of in the next `forward`."""
        self._passes.reshape()

    def clear_param_diffs(self) -> None:
        for blob in self._parameters():
            blob.grads.clear()
        publish(self._parameters())

    def set_input_arrays(self, data: np.ndarray, labels: np.ndarray) -> None:
        """Give arrays to the first layer, a MemoryData, which reads them without a copy."""
        layer = self._core.nodes[0].layer
        if not isinstance(layer, MemoryData):
            raise UserError("set_input_arrays needs a net whose first layer is a MemoryData")
        layer.reset(data, labels)

    def copy_from(self, filename: FileName) -> None:
        """Load the layers that match by name from a weights file of either format."""
        path = os.fspath(filename)
        missing = load_weights([self._core.nodes], [(path, snapshot_files.read_weights(path))])
        self._report_unset(missing, "Not in the weights")
        self._shared.changed = True
        publish(self._parameters())

    load_hdf5 = copy_from

    def save(self, filename: FileName) -> None:
        self._write(filename, binaryproto.write_weights)

    def save_hdf5(self, filename: FileName) -> None:
        hdf5.warn_of_encoded_names(node.name for node in self._core.nodes if node.layer.blobs)
        self._write(filename, hdf5.write_weights)

    def share_with(self, other: Net) -> None:
        """From now on, use the parameters of the layers of `other` that match by name."""
        other._before_use()
        found = self._shared.borrow(self._core, other._core)
        missing = [node.name for node in self._core.nodes if node.layer not in found]
        self._report_unset(missing, "Not in the net to share with")

    def before_forward(self, hook: Hook) -> None:
        """Call `hook(index)` before each layer, also when a solver runs the net."""
        self._passes.hooks["before_forward"].append(hook)

    def after_forward(self, hook: Hook) -> None:
        self._passes.hooks["after_forward"].append(hook)

    def before_backward(self, hook: Hook) -> None:
        self._passes.hooks["before_backward"].append(hook)

    def after_backward(self, hook: Hook | NCCL) -> None:
        if not isinstance(hook, NCCL):
            self._passes.hooks["after_backward"].append(hook)

    # Scripts use these, although pycaffe marks them private.
    _set_input_arrays = set_input_arrays

    def _forward(self, start: int, end: int) -> float:
        self._before_use()
        self._ranks.before_forward()
        loss = self._passes.forward(start, end)
        publish(self._shared.assigned())
        return loss

    def _backward(self, start: int, end: int) -> None:
        if self._resumption:
            self._resumption.before_backward(self._core)
        self._passes.backward(end, start)
        self._ranks.after_backward()
        publish(self._shared.assigned())

    def _before_use(self) -> None:
        if self._resumption:
            self._resumption.before_use()

    def _top_ids(self, layer: int) -> list[int]:
        return self._ids(self._core.nodes[layer].layer.param.top)

    def _bottom_ids(self, layer: int) -> list[int]:
        return self._ids(self._core.nodes[layer].layer.param.bottom)

    @classmethod
    def _around(cls, net: core.Net, shared: SharedBlobs) -> Net:
        wrapper = cls.__new__(cls)
        wrapper._adopt(net, shared, is_solvers=True)
        return wrapper

    def _adopt(self, net: core.Net, shared: SharedBlobs, *, is_solvers: bool) -> None:
        def fixed(title: str, items: Iterable[Any]) -> list[Any]:
            return FixedList(items, f"net.{title} cannot be changed; {EDIT_PROTOTXT}")

        def by_layer(title: str, items: Iterable[Any]) -> ByName[Any]:
            return ByName(f"net.{title}", zip(names, items, strict=True), EDIT_PROTOTXT)

        self._core, self._shared = net, shared
        self._passes = create_passes(net, is_solvers=is_solvers)
        blobs = blobs_for_script(net)
        definitions = [node.layer.param for node in net.nodes]
        self._layer_names = names = fixed("_layer_names", (node.name for node in net.nodes))
        self._blob_names = fixed("_blob_names", net.blobs)
        self._blobs = fixed("_blobs", blobs.values())
        weights = [net.loss_weights.get(blob, 0.0) for blob in net.blobs.values()]
        self._blob_loss_weights = fixed("_blob_loss_weights", weights)
        self.blobs = ByName("net.blobs", blobs.items(), "write to the blob's data[...]")
        self.blob_loss_weights = ByName(
            "net.blob_loss_weights",
            zip(net.blobs, weights, strict=True),
            "write the weight to the loss's diff[...]",
        )
        self.layers = fixed("layers", (as_scripts_see(node.layer) for node in net.nodes))
        self.layer_dict = by_layer("layer_dict", self.layers)
        owners = [(n.name, cast(BlobVec, n.layer.blobs)) for n in net.nodes if n.layer.blobs]
        self.params = Params("net.params", owners, "no such layer has parameters")
        self._unset = list(self.params)  # the layers that no file or other net has given weights
        self.top_names = by_layer("top_names", (list(layer.top) for layer in definitions))
        self.bottom_names = by_layer("bottom_names", (list(layer.bottom) for layer in definitions))
        self.inputs = [top for layer in definitions if layer.type == "Input" for top in layer.top]
        self.outputs = list(net.outputs)
        self._inputs, self._outputs = self._ids(self.inputs), self._ids(self.outputs)

    def _report_unset(self, missing: Iterable[str], cause: str) -> None:
        """Several files may each give a part of the weights."""
        self._unset = [name for name in missing if name in self._unset]
        if self._unset:
            log.warning("%s, and left as filled: %s", cause, ", ".join(self._unset))

    def _parameters(self) -> list[Blob]:
        return [blob for node in self._core.nodes for blob in node.layer.blobs]

    def _ids(self, names: Iterable[str]) -> list[int]:
        return [self._blob_names.index(name) for name in names]

    def _index(self, name: str | None, default: int) -> int:
        if name is None:
            return default
        if name not in self._layer_names:
            raise UserError(f'the net has no layer "{name}"{suggestion(name, self._layer_names)}')
        return self._layer_names.index(name)

    def _named(self, names: Iterable[str], more: Iterable[str] | None = None) -> dict[str, Blob]:
        require(not isinstance(more, str), f'give a list of blobs, such as ["{more}"]')
        names = [*names, *(more or ())]
        for name in names:
            if name not in self.blobs:
                raise UserError(f'the net has no blob "{name}"{suggestion(name, self.blobs)}')
        return {name: self.blobs[name] for name in names}

    def _assign(self, arrays: Arrays, names: Sequence[str], role: str, kind: str) -> None:
        if arrays and arrays.keys() != set(names):
            raise UserError(f"give every {role} of the net, {names}, or none; not {list(arrays)}")
        for name, array in arrays.items():
            blob, shape = self.blobs[name], np.shape(array)
            # As in pycaffe, all but the batch axis may broadcast.
            sizes = zip(shape[::-1], blob.shape[::-1], strict=False)
            fits = all(size in (1, wanted) for size, wanted in sizes)
            if not (fits and shape[:1] == blob.shape[:1] and blob.count >= np.size(array)):
                raise UserError(
                    f'the {role} "{name}" is {format_shape(blob.shape)}, but the array is '
                    f"{format_shape(shape)}; reshape the blob, or use forward_all"
                )
            getattr(blob, kind)[...] = array

    def _batches(self, arrays: Mapping[str, Any]) -> Iterator[batches.Batch]:
        require(arrays, f"give arrays for the net's inputs, {self.inputs}")
        first, *_ = self._named(arrays).values()
        return batches.split(arrays, first.shape[0])

    def _write(self, filename: FileName, writer: Callable[[str, Weights], None]) -> None:
        self._before_use()
        self._ranks.before_saving()
        with replacing(os.fspath(filename)) as partial:
            writer(partial, export_weights(self._core.name, self._core.nodes))
