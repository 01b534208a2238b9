"""A script in which one rank leaves before the last collective. Arguments: how, and which rank."""

import sys

from mpicaffe.parallel.job import script_job

communicator = script_job().communicator
communicator.all_gather(None)
how, rank = sys.argv[1], int(sys.argv[2])
if communicator.rank == rank and how == "raise":
    raise ZeroDivisionError("a bug in a script")
if communicator.rank == rank and how == "exit":
    sys.exit()
communicator.all_gather(None)
