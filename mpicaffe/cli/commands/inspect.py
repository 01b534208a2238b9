"""mpicaffe inspect"""

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import Integer
from mpicaffe.errors import require
from mpicaffe.tools.describe import describe
from mpicaffe.tools.output import print_lines


@COMMANDS.register("inspect")
class Inspect(Command):
    """describe databases, weights, snapshots or mean files"""

    rest = "path"
    root_only = True
    flags = {
        "records": Integer("how many records of a database to read; 0: all", "100000", least=0)
    }

    def run(self) -> None:
        require(self.arguments.rest, "inspect needs a database, weights, a snapshot or a mean file")
        records = self.arguments.records
        print_lines(line for path in self.arguments.rest for line in describe(path, records))
