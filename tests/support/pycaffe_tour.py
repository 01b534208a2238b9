"""A pycaffe script that the real Caffe and mpicaffe both run. Each stop yields named results.

To record, with a Python that has BVLC's pycaffe, in an empty folder:

    python .../tests/support/pycaffe_tour.py .../tests/fixtures/pycaffe.npz CHECKOUT

CHECKOUT is Caffe's master, whose io.py and classifier.py take the place of those of release 1.0.
"""

import sys
from pathlib import Path

import caffe
import numpy as np
from caffe import coord_map
from caffe import layers as L
from caffe import params as P
from caffe.proto import caffe_pb2
from google.protobuf import text_format
from google.protobuf.text_format import MessageToString as as_text
from PIL import Image

SOLVERS = {
    "SGD": "momentum: 0.9",
    "Nesterov": "momentum: 0.9",
    "AdaGrad": "delta: 0.01",
    "RMSProp": "rms_decay: 0.9 delta: 0.01",
    "AdaDelta": "momentum: 0.9 delta: 0.01",
    "Adam": "momentum: 0.9 delta: 0.01",
}


def noise(seed, *shape):
    return np.random.RandomState(seed).randn(*shape).astype(np.float32)


def write(name, content):
    Path(name).write_text(str(content))
    return name


def residual_spec(loss):
    """It has every chain that mpicaffe fuses."""
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [4, 3, 6, 6]})
    n.conv = L.Convolution(n.data, num_output=5, kernel_size=3, pad=1)
    n.relu = L.ReLU(n.conv, in_place=True)
    n.branch = L.Convolution(n.relu, num_output=5, kernel_size=1, bias_term=False)
    n.norm = L.BatchNorm(n.branch, in_place=True)
    n.scale = L.Scale(n.norm, bias_term=True, in_place=True)
    n.branch_relu = L.ReLU(n.scale, in_place=True)
    n.sum = L.Eltwise(n.relu, n.branch_relu)
    n.sum_relu = L.ReLU(n.sum, in_place=True)
    n.pool = L.Pooling(n.sum_relu, pool=P.Pooling.AVE, global_pooling=True)
    n.score = L.InnerProduct(n.pool, num_output=3)
    if loss:
        n.label = L.Input(shape={"dim": [4]})
        n.loss = L.SoftmaxWithLoss(n.score, n.label, loss_weight=2)
    return n


def set_weights(net):
    for index, (name, blobs) in enumerate(net.params.items()):
        for number, blob in enumerate(blobs):
            values = 0.5 * noise(10 * index + number, *blob.data.shape)
            blob.data[...] = 1 + abs(values) if name == "norm" else values
    return net


def residual_net(phase=caffe.TRAIN, loss=False, force=True):
    text = f"force_backward: {str(force).lower()} {residual_spec(loss).to_proto()}"
    return set_weights(caffe.Net(write("residual.prototxt", text), phase))


def feed(net, seed=1):
    net.blobs["data"].data[...] = noise(seed, *net.blobs["data"].shape)
    if "label" in net.blobs:
        net.blobs["label"].data[...] = [0, 2, 1, 2]


def each(title, arrays):
    for name, array in arrays.items():
        yield f"{title} {name}", array


def parameters(title, net, kind):
    for name, blobs in net.params.items():
        for index, blob in enumerate(blobs):
            yield f"{title} {name}/{index}", getattr(blob, kind)


def structure():
    net = residual_net(loss=True)
    yield "layers", repr([(n, each.type) for n, each in net.layer_dict.items()])
    yield "names", repr([list(net._layer_names), list(net._blob_names)])
    yield "ends", repr([net.inputs, net.outputs])
    yield "wiring", repr([list(net.top_names.items()), list(net.bottom_names.items())])
    yield "weights", repr(list(net.blob_loss_weights.items()))
    yield "sizes", repr([(b.num, b.channels, b.height, b.width, b.count) for b in net._blobs])
    yield "params", repr([(n, [list(b.shape) for b in bs]) for n, bs in net.params.items()])


def passes():
    net = residual_net()
    kept = net.blobs["branch"].data, net.blobs["conv"].diff, net.params["conv"][0].diff
    for turn in range(2):
        yield from each(f"forward {turn}", net.forward(["pool"], data=noise(turn, 4, 3, 6, 6)))
        yield from each(f"backward {turn}", net.backward(["pool"], score=noise(3, 4, 3)))
        yield from each(f"kept {turn}", dict(enumerate(kept)))
        net.params["conv"][0].data[...] *= 0.5
    yield from parameters("summed", net, "diff")
    yield from parameters("statistics", net, "data")
    net.clear_param_diffs()
    yield "cleared", kept[2]
    net.blobs["data"].reshape(2, 3, 5, 7)
    net.reshape()
    yield "reshaped", repr([list(blob.shape) for blob in net.blobs.values()])
    yield from each("smaller", net.forward(data=noise(4, 2, 3, 5, 7)))


def cut_passes():
    for phase, force in (caffe.TRAIN, True), (caffe.TEST, False):
        net = residual_net(phase, force=force)
        names = list(net._layer_names)
        feed(net)
        for index, end in enumerate(names[1:-1], 1):
            for name, array in net.forward(end=end).items():
                yield f"{phase} to {end} {name}", array
                array *= 1 if "split" in end else 0.5
            yield from each(f"{phase} after {end}", net.forward(start=names[index + 1]))
    net = residual_net()
    feed(net)
    net.forward()
    for name in "conv", "relu", "norm", "scale", "branch_relu", "sum", "sum_relu":
        net.blobs["score"].diff[...] = noise(5, 4, 3)
        yield from each(f"back to {name}", net.backward(end=name))
        yield from each(f"back from {name}", net.backward(start=names[names.index(name) - 1]))


def losses():
    net = residual_net(loss=True)
    feed(net)
    yield "weight", net.blobs["loss"].diff
    yield from each("loss", net.forward())
    yield "weighted", net.backward()["data"]
    net.blobs["loss"].diff[...] = -3
    yield "changed", net.backward()["data"]


def all_items():
    net = residual_net(caffe.TEST)
    yield from each("forward", net.forward_all(["pool"], data=noise(1, 7, 3, 6, 6)))
    values, diffs = net.forward_backward_all(data=noise(2, 9, 3, 6, 6), score=noise(3, 9, 3))
    yield from each("values", values)
    yield from each("diffs", diffs)


def solver_file(options):
    write("net.prototxt", residual_spec(loss=True).to_proto())
    common = """net: "net.prototxt" base_lr: 0.1 lr_policy: "inv" gamma: 0.1 power: 1 max_iter: 6
        weight_decay: 0.01 snapshot_prefix: "tour" test_iter: 1 test_interval: 100 """
    return write("solver.prototxt", common + options)


def solvers():
    for kind, options in SOLVERS.items():
        solver = getattr(caffe, f"{kind}Solver")(solver_file(options))
        set_weights(solver.net)
        for turn in range(3):
            feed(solver.net, turn)
            solver.step(1)
            yield f"{kind} loss {solver.iter}", solver.net.blobs["loss"].data
        yield f"{kind} update", solver.net.params["conv"][0].diff
        solver.snapshot()
        resumed = caffe.get_solver(solver_file(f'type: "{kind}" {options}'))
        feed(resumed.net)
        resumed.solve("tour_iter_3.solverstate")
        yield from parameters(f"{kind} solved {resumed.iter}", resumed.net, "data")
        feed(solver.test_nets[0])
        yield from each(f"{kind} test", solver.test_nets[0].forward())


def hooks():
    solver, calls = caffe.SGDSolver(solver_file("iter_size: 2")), []
    net = set_weights(solver.net)
    for moment in "before_forward", "after_forward", "before_backward", "after_backward":
        getattr(net, moment)(lambda layer, moment=moment: calls.append((moment, layer)))

    def halve():
        calls.append(("ready", solver.iter))
        net.params["score"][0].diff[...] *= 0.5

    solver.add_callback(lambda: feed(net, solver.iter), halve)
    solver.step(2)
    net.forward(start="relu", end="norm")
    yield "calls", repr(calls)
    yield from parameters("trained", net, "data")


def sharing():
    first, second = (caffe.SGDSolver(solver_file("momentum: 0.5")) for _ in range(2))
    set_weights(first.net)
    second.net.share_with(first.net)
    deployed = caffe.Net(write("deploy.prototxt", residual_spec(False).to_proto()), caffe.TEST)
    second.share_weights(deployed)
    for turn, solver in enumerate([first, second, first, second]):
        feed(solver.net, turn)
        solver.step(2)
        yield from each(f"turn {turn}", deployed.forward(data=noise(9, 4, 3, 6, 6)))
    yield from parameters("first", first.net, "data")


class Gain(caffe.Layer):
    """It keeps arrays from `setup`, and uses names that the built-in layers have too."""

    index = 0

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.gain, self.input = self.blobs[0].data, bottom[0].data
        self.gain[...] = float(self.param_str)
        self.engine = self.batch_cursor = self.calls = [("setup", self.phase)]

    def reshape(self, bottom, top):
        self.index += 1
        self.calls.append(("reshape", self.index))
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.calls.append("forward")
        top[0].data[...] = self.gain * self.input

    def backward(self, top, propagate_down, bottom):
        self.calls.append(("backward", list(propagate_down)))
        self.blobs[0].diff[...] += (top[0].diff * self.input).sum()
        bottom[0].diff[...] = self.gain * top[0].diff


def python_layer():
    n = caffe.NetSpec()
    n.data, n.target = L.Input(shape=[{"dim": [2, 3, 4, 4]}, {"dim": [2, 5, 2, 2]}], ntop=2)
    n.conv = L.Convolution(n.data, num_output=5, kernel_size=3)
    n.gain = L.Python(n.conv, module=__name__, layer="Gain", param_str="0.25")
    n.loss = L.EuclideanLoss(n.gain, n.target)
    write("python.prototxt", n.to_proto())
    options = 'net: "python.prototxt" base_lr: 0.001 lr_policy: "fixed"'
    solver = caffe.SGDSolver(write("solver.prototxt", options))
    solver.net.params["conv"][0].data[...] = noise(1, 5, 3, 3, 3)
    solver.net.blobs["data"].data[...] = noise(2, 2, 3, 4, 4)
    solver.step(3)
    yield "calls", repr((solver.net.layers[2].type, solver.net.layers[2].calls))
    yield from parameters("trained", solver.net, "data")


def net_specs():
    yield "residual", as_text(residual_spec(loss=True).to_proto())
    n = caffe.NetSpec()
    n["data"], n["a/label"] = L.Data(
        source="db",
        backend=P.Data.LMDB,
        batch_size=np.int64(8),
        ntop=2,
        transform_param={"scale": 1 / 255, "mean_value": [104, 117.5], "mirror": True},
        include={"phase": caffe.TRAIN, "stage": ["a", "b"]},
    )
    first, second, unused = L.Slice(n.data, slice_point=[1, 2], ntop=3)
    shared = [{"name": "w", "lr_mult": 0.1}, {"lr_mult": 2, "decay_mult": 0}]
    filler = {"type": "gaussian", "std": 1e-5}
    left = L.Convolution(
        first, num_output=2, kernel_size=[1, 3], weight_filler=filler, param=shared
    )
    right = L.Deconvolution(L.ReLU(second, in_place=True), convolution_param={"num_output": 2})
    n.joined = L.Concat(L.ReLU(left), right, left, name="renamed", propagate_down=[1, 0, 1])
    n.quiet = L.Silence(unused, ntop=0)
    yield "named", as_text(n.to_proto())
    yield "unnamed", as_text(caffe.to_proto(right, n.joined))
    yield "parsed", as_text(text_format.Merge(str(n.to_proto()), caffe_pb2.NetParameter()))


def coordinate_maps():
    data = L.Input(shape={"dim": [1, 1, 50, 50]})
    down = L.Convolution(data, kernel_size=[3, 5], stride=2, pad=20, dilation=2)
    down = L.Pooling(L.ReLU(down), kernel_size=2, stride=2)
    up = L.Deconvolution(down, convolution_param={"kernel_size": 7, "stride": 4})
    cropped = coord_map.crop(up, data)
    yield "crop", str(cropped.to_proto().layer[-1])
    for name, ends in {"up": (up, data), "down": (data, down), "crop": (down, cropped)}.items():
        yield from each(name, dict(enumerate(coord_map.coord_map_from_to(*ends))))


def messages():
    array, pixels = noise(1, 2, 3, 4), np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    blob = caffe.io.array_to_blobproto(array, diff=2 * array)
    vector = caffe.io.arraylist_to_blobprotovector_str([array, array[0]])
    yield "blob", blob.SerializeToString().hex()
    yield "vector", vector.hex()
    yield "diff", caffe.io.blobproto_to_array(blob, return_diff=True)
    yield from each("list", dict(enumerate(caffe.io.blobprotovector_str_to_arraylist(vector))))
    for name, values, label in ("floats", array, None), ("bytes", pixels.T, 3):
        datum = caffe.io.array_to_datum(values, label)
        yield f"{name} datum", datum.SerializeToString().hex()
        yield name, caffe.io.datum_to_array(datum)


def picture(name, *shape, depth=np.uint8):
    values = np.random.RandomState(0).randint(np.iinfo(depth).max, size=shape).astype(depth)
    Image.fromarray(values).save(name)
    return name


def images():
    files = [picture(f"{channels}.png", 5, 6, channels) for channels in (3, 4)]
    files += [picture("grey.png", 5, 6), picture("deep.tif", 5, 6, depth=np.uint16)]
    for name in files:
        for color in True, False:
            yield f"{name} {color}", caffe.io.load_image(name, color)
    for channels in 1, 3, 2:
        image = 100 + 20 * noise(channels, 23, 9, channels)
        for size in (5, 7), (30, 4), (1, 14):
            for order in 0, 1, 3:
                yield f"resize {channels} {size} {order}", caffe.io.resize_image(image, size, order)
    yield "oversample", caffe.io.oversample([noise(1, 6, 7, 1), noise(2, 6, 7, 1)], (3, 4))
    transformer = caffe.io.Transformer({"data": (1, 3, 4, 5)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_channel_swap("data", (1, 2, 0))
    transformer.set_raw_scale("data", 255)
    transformer.set_input_scale("data", 0.5)
    for mean in np.array([100.0, 110, 120]), 50 * noise(3, 3, 4, 5), 50 * noise(3, 3, 8, 8):
        transformer.set_mean("data", mean)
        prepared = transformer.preprocess("data", caffe.io.load_image("3.png"))
        yield f"preprocess {mean.shape}", prepared
        yield f"deprocess {mean.shape}", transformer.deprocess("data", prepared)


def classifiers():
    residual_net(caffe.TEST).save("residual.caffemodel")
    files = "residual.prototxt", "residual.caffemodel"
    options = {"mean": np.array([1.0, 2, 3]), "raw_scale": 5, "channel_swap": (2, 1, 0)}
    photos = [caffe.io.load_image(picture("photo.png", *size, 3)) for size in [(9, 20), (14, 12)]]
    classifier = caffe.Classifier(*files, image_dims=(9, 8), input_scale=2, **options)
    yield "ten crops", classifier.predict(photos)
    yield "centre", classifier.predict(photos, oversample=False)
    windows = np.array([[0, 1, 9, 8], [5, 2, 14, 12]])
    for index, found in enumerate(
        caffe.Detector(*files, **options).detect_windows([("photo.png", windows)])
    ):
        yield f"window {index}", found["prediction"]


STOPS = [
    *(structure, passes, cut_passes, losses, all_items, solvers, hooks, sharing, python_layer),
    *(net_specs, coordinate_maps, messages, images, classifiers),
]


def results(stop):
    return {name: np.array(value) for name, value in stop()}


def follow_master(checkout):
    import skimage.io

    read = skimage.io.imread
    skimage.io.imread = lambda name, as_grey: read(name, as_gray=as_grey)  # renamed since
    for module in "io", "classifier":
        exec(Path(checkout, f"python/caffe/{module}.py").read_text(), vars(getattr(caffe, module)))
    caffe.Classifier = caffe.classifier.Classifier


if __name__ == "__main__":
    follow_master(sys.argv[2])
    found = {f"{s.__name__}/{name}": array for s in STOPS for name, array in results(s).items()}
    np.savez_compressed(sys.argv[1], **found)
