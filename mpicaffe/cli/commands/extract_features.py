"""mpicaffe extract_features"""

import os
from contextlib import ExitStack
from dataclasses import replace

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import MODEL, NET_FLAGS, WEIGHTS, CommaList, Flag, Integer
from mpicaffe.cli.tool_flags import BACKEND, OVERWRITE
from mpicaffe.engines.devices import check_device
from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.solvers.snapshots import start_nets
from mpicaffe.tools.database_writer import check_database_path, new_database
from mpicaffe.tools.features import check_blob, extract_features


@COMMANDS.register("extract_features")
class ExtractFeatures(Command):
    """store some of a net's blobs in databases"""

    required = ("weights", "model", "blobs", "databases", "iterations")
    positional = (*required, "backend", "mode", "device")
    root_only = True
    flags = {
        "weights": WEIGHTS,
        "model": MODEL,
        "blobs": CommaList("the blobs, separated by commas"),
        "databases": CommaList("a database to write for each, separated by commas"),
        "iterations": Integer("the number of batches", least=1),
        "backend": BACKEND,
        "mode": Flag("where to run", "CPU", ("CPU", "GPU")),
        "device": Integer("the GPU's number", "0", least=0),
        "overwrite": OVERWRITE,
    } | NET_FLAGS

    def run(self) -> None:
        arguments = self.arguments
        blobs, paths = arguments.blobs, arguments.databases
        require(
            len(blobs) == len(paths) == len(set(map(os.path.realpath, paths))),
            "give each blob a database of its own",
        )
        batches, overwrite = arguments.iterations, arguments.overwrite
        for path in paths:
            check_database_path(path, overwrite=overwrite)
        net = self._load_net()
        for name in blobs:
            check_blob(net, name)
        with ExitStack() as stack:
            backend = arguments.backend
            writers = [
                stack.enter_context(new_database(path, backend, overwrite=overwrite))
                for path in paths
            ]
            extract_features(net, dict(zip(writers, blobs, strict=True)), batches)

    def _load_net(self) -> Net:
        if self.arguments.mode == "GPU":
            device = self.arguments.device
            if check_device(device):
                self.arguments.gpu = self.arguments.gpu or str(device)
            else:
                log.warning("GPU %d is asked for, but cannot be used; running on the CPU", device)
        path = self.arguments.model
        param = self.job.read_model()
        param.state.phase = schema.TEST
        context = replace(self.job.context(net=param), visible=self.arguments.blobs)
        net = Net(param, context, origin=path, forward_only=True)
        start_nets([net], self.arguments.weights)
        return net
