"""Scripts that feed and update a net themselves. Each rank saves what came of each."""

import json
from pathlib import Path

import caffe
import numpy as np

RANK, RANKS = caffe.solver_rank(), caffe.solver_count()
BATCH = 4 // RANKS
X = np.random.RandomState(1).randn(16, 1, 1, 3).astype(np.float32)
Y = np.arange(16, dtype=np.float32) % 2
SOURCES = {
    "Input": f"input_param {{ shape {{ dim: [{BATCH}, 1, 1, 3] }} shape {{ dim: {BATCH} }} }}",
    "MemoryData": f"memory_data_param {{ batch_size: {BATCH} channels: 1 height: 1 width: 3 }}",
}
HEAD = """
    layer { name: "f" type: "InnerProduct" bottom: "x" top: "f"
            inner_product_param { num_output: 1 weight_filler { type: "xavier" } } }
    layer { name: "loss" type: "EuclideanLoss" bottom: "f" bottom: "y" top: "loss" }"""


def make_solver(source):
    layer = f'layer {{ name: "in" type: "{source}" top: "x" top: "y" {SOURCES[source]} }}'
    Path(f"net{RANK}").write_text(layer + HEAD)
    options = 'base_lr: 0.1 momentum: 0.5 lr_policy: "fixed" random_seed: 1 snapshot_prefix: "s"'
    Path(f"solver{RANK}").write_text(f'net: "net{RANK}" {options}')
    return caffe.get_solver(f"solver{RANK}")


def share(start=0, stop=None):
    return X[start:stop][RANK::RANKS].copy(), Y[start:stop][RANK::RANKS].copy()


def update_by_hand(net, passes=1):
    net.clear_param_diffs()
    for _ in range(passes):
        net.forward()
        net.backward()
    for blob in net.params["f"]:
        blob.data[...] -= 0.1 * np.clip(blob.diff, -0.5, 0.5)


def by_hand_from_common_arrays():
    solver = make_solver("MemoryData")
    solver.net.set_input_arrays(X, Y)
    for _ in range(3):
        update_by_hand(solver.net, passes=2)
    return solver


def by_hand_from_own_arrays():
    solver = make_solver("MemoryData")
    solver.net.set_input_arrays(*share())
    for _ in range(5):
        update_by_hand(solver.net)
    return solver


def own_arrays_resumed():
    solver = make_solver("MemoryData")
    solver.net.set_input_arrays(*share())
    solver.step(3)
    solver.snapshot()
    solver = make_solver("MemoryData")
    solver.restore("s_iter_3.solverstate")
    solver.net.set_input_arrays(*share())
    solver.step(3)
    return solver


def own_arrays_from_a_callback():
    def refill():
        if solver.iter % 2 == 0:
            solver.net.set_input_arrays(*share(4 * solver.iter, 4 * solver.iter + 8))

    solver = make_solver("MemoryData")
    solver.add_callback(refill, lambda: None)
    solver.step(4)
    return solver


def own_inputs_and_a_blob_assigned_on_rank_0():
    solver = make_solver("Input")
    if caffe.root_solver():
        blob = caffe.Net("net0", caffe.TEST).params["f"][0]
        blob.data[...] = 2
        solver.net.params["f"][0] = blob
    solver.net.blobs["x"].data, solver.net.blobs["y"].data = share(0, 4)
    solver.step(2)
    update_by_hand(solver.net)
    return solver


def same_inputs():
    solver = make_solver("Input")
    solver.net.blobs["x"].data = X[0]
    solver.step(2)
    return solver


def same_batch_in_memory():
    solver = make_solver("MemoryData")
    for record in range(2):
        solver.net.set_input_arrays(X[[record] * BATCH], Y[[record] * BATCH])
        solver.step(1)
    return solver


def a_plain_net_by_hand():
    make_solver("MemoryData")
    net = caffe.Net(f"net{RANK}", caffe.TRAIN)
    net.set_input_arrays(*share())
    for _ in range(2):  # gradients alone are no training
        net.forward()
        net.backward()
        assert net.params["f"][0].diff.any()
    update_by_hand(net)
    update_by_hand(net)


def other_weights_on_each_rank():
    solver = make_solver("Input")
    solver.net.params["f"][0].data[...] = RANK
    update_by_hand(solver.net)


def other_rates_on_each_rank():
    solver = make_solver("Input")
    solver.param.base_lr = RANK
    solver.step(1)


def own_arrays_noticed_too_late():
    solver = by_hand_from_common_arrays()
    solver.net.set_input_arrays(*share())
    solver.net.forward()
    solver.net.backward()


def forward_on_one_rank():
    solver = by_hand_from_common_arrays()
    if caffe.root_solver():
        solver.net.forward()
    solver.step(1)


SOUND = [
    *(by_hand_from_common_arrays, by_hand_from_own_arrays, own_arrays_resumed),
    *(own_arrays_from_a_callback, own_inputs_and_a_blob_assigned_on_rank_0),
    *(same_inputs, same_batch_in_memory),
]
REFUSED = [
    *(a_plain_net_by_hand, other_weights_on_each_rank, other_rates_on_each_rank),
    *(own_arrays_noticed_too_late, forward_on_one_rank),
]
results = {}
for script in SOUND + REFUSED:
    caffe.log(f"Script {script.__name__}")
    try:
        trained = script()
        results[script.__name__] = trained and trained.net.params["f"][0].data.tolist()
    except caffe.UserError as error:
        results[script.__name__] = str(error)
Path(f"{RANK}_of_{RANKS}.json").write_text(json.dumps(results))
