"""mpicaffe device_query"""

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import Flag
from mpicaffe.cli.gpus import listed_gpus
from mpicaffe.engines import devices
from mpicaffe.log import log


@COMMANDS.register("device_query")
class DeviceQuery(Command):
    """describe the GPUs"""

    flags = {"gpu": Flag('GPU numbers separated by commas, or "all"', "all")}
    root_only = True

    def run(self) -> None:
        self.arguments.gpu = self.arguments.gpu or "all"
        listed = listed_gpus(self.arguments)
        log.info("Querying GPUs %s", self.arguments.gpu)
        for device in listed:
            for line in devices.describe(device):
                log.info("%s", line)
