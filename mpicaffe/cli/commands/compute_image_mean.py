"""mpicaffe compute_image_mean"""

from contextlib import nullcontext
from pathlib import Path

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import Flag
from mpicaffe.cli.tool_flags import BACKEND, OVERWRITE
from mpicaffe.data.databases import open_database
from mpicaffe.log import log
from mpicaffe.tools.mean import encode_mean, is_mean_file, mean_and_deviations
from mpicaffe.tools.output import new_file


@COMMANDS.register("compute_image_mean")
class ComputeImageMean(Command):
    """compute a database's mean image, and each channel's mean"""

    positional = ("database", "output")
    required = ("database",)
    root_only = True
    flags = {
        "database": Flag("an LMDB or a LevelDB"),
        "output": Flag("the mean file to write, if one is wanted"),
        "backend": Flag("not needed: the kind is recognised", choices=BACKEND.choices),
        "overwrite": OVERWRITE,
    }

    def run(self) -> None:
        database = open_database(self.arguments.database)
        path, backend = self.arguments.output, self.arguments.backend
        if backend and backend != database.backend.lower():
            log.warning(
                "--backend is ignored: %s is of the kind %s", database.path, database.backend
            )
        # Scripts for Caffe count on a mean file being replaced.
        overwrite = self.arguments.overwrite or is_mean_file(path)
        with new_file(path, overwrite=overwrite) if path else nullcontext() as partial:
            mean, deviations = mean_and_deviations(database)
            if partial:
                Path(partial).write_bytes(encode_mean(mean))
        log.info("Number of channels: %d", len(mean))
        for channel, plane in enumerate(mean):
            log.info("mean_value channel [%d]: %g", channel, plane.mean())
        for channel, deviation in enumerate(deviations):
            log.info("std_value channel [%d]: %.4g", channel, deviation)
