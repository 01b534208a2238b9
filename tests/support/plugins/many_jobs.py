"""Runs the commands in a JSON file one after another, which spares each the start of its ranks.

Each is a folder, the name of its log, and its arguments. Its exit status goes beside the log.
"""

import json
import os
import random
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

import mpicaffe

world = MPI.COMM_WORLD
os.environ |= {"TEST_RANK": str(world.rank), "TEST_RANKS": str(world.size)}
for folder, name, arguments in json.loads(Path(sys.argv[1]).read_text()):
    os.chdir(folder)
    random.seed()
    np.random.seed()
    with open(f"{name}.{world.rank}.log", "w") as log:
        os.dup2(log.fileno(), 2)
    status = mpicaffe.main(arguments)
    Path(f"{name}.{world.rank}.status").write_text(str(status))
