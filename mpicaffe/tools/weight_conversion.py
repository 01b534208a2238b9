"""Weights from either format to either, in a form that Caffe loads."""

from dataclasses import replace

from mpicaffe.errors import located, require
from mpicaffe.formats import binaryproto, hdf5, snapshot_files
from mpicaffe.formats.contents import LayerWeights
from mpicaffe.net import Net
from mpicaffe.net.weights import export_weights, load_weights
from mpicaffe.tools.output import new_file


def convert_weights(source: str, target: str, net: Net | None, *, overwrite: bool) -> None:
    """The net supplies what a file can lack: shared parameters, and the true shapes of old ones."""
    require(
        target.endswith((".h5", ".caffemodel")),
        f"{target}: the name must end in .caffemodel or .h5",
    )
    weights = snapshot_files.read_weights(source)
    # Caffe aborts on a layer that is listed without the parameters that it shares.
    layers = [layer for layer in weights.layers if layer.blobs]
    if net:
        missing = load_weights([net.nodes], [(source, weights)])
        nodes = export_weights(net.name, net.nodes).layers
        known = [layer for layer in nodes if layer.blobs and layer.name not in missing]
        names = {layer.name for layer in known}
        layers = known + [layer for layer in layers if layer.name not in names]
    weights = replace(weights, net_name=net.name if net else weights.net_name, layers=layers)
    is_hdf5 = target.endswith(".h5")
    with located(source):
        if is_hdf5:
            _check_for_hdf5(layers, has_true_shapes=net is not None)
        else:
            _check_for_binary(layers)
    with new_file(target, overwrite=overwrite) as partial:
        (hdf5 if is_hdf5 else binaryproto).write_weights(partial, weights)


def _check_for_hdf5(layers: list[LayerWeights], *, has_true_shapes: bool) -> None:
    biases = [layer.blobs[1].shape for layer in layers if 1 in layer.blobs]
    require(
        has_true_shapes or not any(len(shape) == 4 and shape[:3] == (1, 1, 1) for shape in biases),
        "pads its shapes to four axes, as early Caffe did, which HDF5 weights must not; "
        "give the net with --model",
    )
    hdf5.warn_of_encoded_names(layer.name for layer in layers)


def _check_for_binary(layers: list[LayerWeights]) -> None:
    for layer in layers:
        require(
            max(layer.blobs) < len(layer.blobs),
            f'layer "{layer.name}" shares a parameter, which HDF5 keeps only with its owner; '
            "give the net with --model",
        )
        layer.blobs = dict(sorted(layer.blobs.items()))  # HDF5 lists 10 before 2
    size = sum(array.nbytes for layer in layers for array in layer.blobs.values())
    require(size < binaryproto.SIZE_LIMIT, "exceeds the 2 GiB that a .caffemodel can hold")
