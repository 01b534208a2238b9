"""A job on two ranks with Adam, recurrent state, and a layer name that HDF5 cannot hold.

Run with `python -m` in an empty folder, it writes the snapshots in fixtures/format_1/two_ranks.
"""

import os

from tests.support.cases import layer
from tests.support.databases import write_sample_database
from tests.support.nets import write_job
from tests.support.processes import run
from tests.support.random_job import random_net

RECURRENT_SOLVER = """net: "net.prototxt" type: "Adam" base_lr: 0.01 momentum: 0.9
    lr_policy: "fixed" clip_gradients: 1 max_iter: 8 snapshot: 2 """
_SEQUENCES = """dummy_data_param {
    shape { dim: [3, 2, 4] } data_filler { type: "gaussian" }
    shape { dim: [3, 2] } data_filler { value: 1 } }"""
_MEMORY = 'recurrent_param { num_output: 3 weight_filler { type: "xavier" } } loss_weight: 1'
RECURRENT_NET = (
    random_net(4)
    + layer("DummyData", "", "x go_on", _SEQUENCES)
    + layer("LSTM", "x go_on", "h", _MEMORY, name="memory/lstm")
)

if __name__ == "__main__":
    write_sample_database(".")
    for option in ("", "snapshot_format: BINARYPROTO"):
        write_job(RECURRENT_SOLVER + "random_seed: 7 " + option, RECURRENT_NET)
        run("train", "solver.prototxt", ranks=2)
    for name in os.listdir():
        if "_iter_6" in name or ("_iter_8" in name and not name.endswith(".caffemodel")):
            os.remove(name)
