"""mpicaffe upgrade_python"""

from pathlib import Path
from typing import TYPE_CHECKING

from mpicaffe.cli.command import COMMANDS, Command
from mpicaffe.cli.flags import Flag, Switch
from mpicaffe.errors import require
from mpicaffe.formats.files import writing
from mpicaffe.log import log
from mpicaffe.tools.output import print_bytes

if TYPE_CHECKING:
    from mpicaffe.tools.python2.project import Project


@COMMANDS.register("upgrade_python")
class UpgradePython(Command):
    """port a project's Python 2, and its calls of old libraries"""

    positional = required = ("folder",)
    root_only = True
    flags = {
        "folder": Flag("the project, or one file"),
        "overwrite": Switch("change the files; without it, only the diff is shown"),
        "assume": Flag("the Python of the files that would run under both", "", ("2", "3")),
    }

    def run(self) -> None:
        with writing("fissix's cache folder"):  # which it fills as it is first imported
            from mpicaffe.tools.python2.project import Project

        folder, overwrite = self.arguments.folder, self.arguments.overwrite
        project = Project(Path(folder), int(self.arguments.assume or 0))
        require(project.files or project.failures, f"{folder}: has no Python files")
        changed = project.changed
        print_bytes(b"".join(source.diff() for source in changed))
        for source in changed if overwrite else ():
            source.write()
        self._report(project)
        outcome = "have been changed" if overwrite else "would change; --overwrite does it"
        log.info("%d of %d files %s", len(changed), len(project.files), outcome)
        require(not project.failures, f"{len(project.failures)} file(s) could not be ported")

    def _report(self, project: "Project") -> None:
        log.info(
            "%d files are Python 2, %d are Python 3, and %d could be either: taken for Python %d",
            *(project.versions[2], project.versions[3], project.versions[None], project.assumed),
        )
        for file in project.files:
            for line, problem in file.leftovers:
                on_disk = line if self.arguments.overwrite else file.source.original_line(line)
                log.warning("%s:%d: %s", file.source.path, on_disk, problem)
        for failure in project.failures:
            log.warning("%s", failure)
