"""A script whose ranks start other programs in many ways, and then go on training.

Each child appends a line to the file "children". The argument "all" adds the dearer ways.
"""

import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys

import mpicaffe as caffe
from mpicaffe.parallel.launchers import parent_place

CHILD = [sys.executable, __file__, "child"]
FOREIGN = [sys.executable, "-c", "from mpi4py import MPI; assert MPI.COMM_WORLD.size == 1"]


def report(how):
    caffe.Net("net.prototxt", caffe.TEST).forward()
    parent = parent_place()
    with open("children", "a") as file:
        print(how, caffe.solver_count(), parent and tuple(parent), file=file)


def start_children(everything):
    assert os.system(shlex.join([*CHILD, "system"])) == 0
    if not (child := os.fork()):
        report("fork")
        sys.exit(3)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    if not everything:
        return
    subprocess.run([*CHILD, "subprocess"], check=True)
    subprocess.run([sys.executable, "-m", "mpicaffe", "test", "--version"], check=True)
    subprocess.run(FOREIGN, check=True)
    subprocess.run([shutil.which("mpirun"), "-np", "2", *CHILD, "mpirun"], check=True)
    for method in multiprocessing.get_all_start_methods():
        worker = multiprocessing.get_context(method).Process(
            target=report, args=(f"{method}-worker",)
        )
        worker.start()
        worker.join()


if __name__ == "__main__":
    if sys.argv[1] == "child":
        report(sys.argv[2])
        sys.exit()
    if sys.argv[1] == "all":
        assert os.system(shlex.join([*CHILD, "early"])) == 0  # maybe before MPI has started
    solver = caffe.get_solver("solver.prototxt")
    solver.step(1)
    if caffe.solver_rank() == 1:
        start_children(sys.argv[1] == "all")
    solver.step(1)
    assert any(os.environ.get(name) for name in ("PMI_RANK", "PMI_ID", "OMPI_COMM_WORLD_RANK"))
    print(f"trained on {caffe.solver_count()} ranks")
