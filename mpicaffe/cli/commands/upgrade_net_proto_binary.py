"""mpicaffe upgrade_net_proto_binary"""

from mpicaffe.cli.command import COMMANDS
from mpicaffe.cli.upgrade_command import UpgradeCommand
from mpicaffe.tools.upgrade import upgraded_net_binary


@COMMANDS.register("upgrade_net_proto_binary")
class UpgradeNetProtoBinary(UpgradeCommand):
    """rewrite an old .caffemodel in today's format"""

    upgraded = staticmethod(upgraded_net_binary)
