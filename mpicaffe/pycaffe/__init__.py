"""The interface of BVLC's `caffe` module, over the private net and solver."""

from mpicaffe.engines.devices import check_device, find_device
from mpicaffe.formats.schema import TEST, TRAIN
from mpicaffe.layers.blob_vec import BlobVec
from mpicaffe.pycaffe.classifier import Classifier
from mpicaffe.pycaffe.detector import Detector
from mpicaffe.pycaffe.nccl import NCCL, Timer, has_nccl
from mpicaffe.pycaffe.net import Net
from mpicaffe.pycaffe.net_spec import NetSpec, layers, params, to_proto
from mpicaffe.pycaffe.settings import (
    init_log,
    layer_type_list,
    log,
    root_solver,
    set_device,
    set_dialect,
    set_mode_cpu,
    set_mode_gpu,
    set_multiprocess,
    set_random_seed,
    set_solver_count,
    set_solver_rank,
    solver_count,
    solver_rank,
)
from mpicaffe.pycaffe.solvers import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    get_solver,
)

__all__ = [
    "NCCL",
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "BlobVec",
    "Classifier",
    "Detector",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "RMSPropSolver",
    "SGDSolver",
    "Timer",
    "check_device",
    "find_device",
    "get_solver",
    "has_nccl",
    "init_log",
    "layer_type_list",
    "layers",
    "log",
    "params",
    "root_solver",
    "set_device",
    "set_dialect",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "solver_count",
    "solver_rank",
    "to_proto",
]
