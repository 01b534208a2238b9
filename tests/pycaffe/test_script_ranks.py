"""Scripts that feed or update a net themselves get one process's result, or are told why not."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import fake_gpu
from tests.support.paths import PLUGINS
from tests.support.processes import failure, run
from tests.support.results import assert_close

REFUSALS = {
    "a_plain_net_by_hand": "trains a caffe.Net by hand, which each of the 2 ranks would do alone",
    "other_weights_on_each_rank": "the ranks ran forward() with different weights",
    "other_rates_on_each_rank": "base_lr is 0 on rank 0, but 1 on rank 1",
    "own_arrays_noticed_too_late": "were found to differ only after it had begun to read them",
    "forward_on_one_rank": "has read 7 batch(es) on rank 0, but 6 on rank 1",
}


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_two_ranks_give_what_one_process_gives_with_the_global_batch(folder, gpu):
    script = (PLUGINS / "ranked_script.py").read_text()
    Path("script.py").write_text(script)
    run("run", "--engine=reference", "script.py")
    Path("script.py").write_text("import caffe; caffe.set_mode_gpu()\n" * gpu + script)
    environment = fake_gpu.environment() if gpu else None
    output = run("run", "--engine=reference", "script.py", ranks=2, env=environment)
    files = (Path(f"{name}.json") for name in ("0_of_1", "0_of_2", "1_of_2"))
    alone, first, second = (json.loads(file.read_text()) for file in files)
    assert len(alone) == 12
    for name, expected in alone.items():
        if name in REFUSALS:
            assert expected is None
            assert REFUSALS[name] in first[name] and REFUSALS[name] in second[name]
        else:
            assert first[name] == second[name]
            assert_close(np.array(first[name]), np.array(expected), 1e-5, name)
    told = [part.split()[0] for part in output.split("Script ") if "the same batch" in part]
    assert told == ["same_inputs", "same_batch_in_memory"]


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_solver_in_a_ranks_worker_ends_the_job_though_the_rank_waits_for_it(folder, method):
    script = f"""if True:
        import multiprocessing, caffe

        def stage(results):
            results.put(caffe.get_solver("solver.prototxt").iter)

        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            results = context.Queue()
            context.Process(target=stage, args=[results]).start()
            print("iteration", results.get())
    """
    Path("script.py").write_text(script)
    layer = 'layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 1 } } }'
    Path("solver.prototxt").write_text(f'lr_policy: "fixed" net_param {{ {layer} }}')
    output = run("run", "script.py", ranks=2, status=None)
    assert "makes a solver in a worker process" in output and "iteration 0" not in output


GPU_WORKERS = """
import multiprocessing, sys, time, caffe, numpy as np

def work(rank, count, uid):
    caffe.set_solver_count(count)
    caffe.set_solver_rank(rank)
    solver = caffe.SGDSolver("solver.prototxt")
    caffe.NCCL(solver, uid).bcast()
    solver.net.blobs["x"].data[...] = 1 + 4 * rank
    solver.step(1)
    if rank == 0:
        time.sleep(0.2)
        np.save("weight.npy", solver.net.params["y"][0].data)

count, uid = int(sys.argv[1]), caffe.NCCL.new_uid()
workers = [multiprocessing.Process(target=work, args=(k, count, uid)) for k in range(count)]
other = multiprocessing.Process(target=sys.exit, args=[7])
for process in (other, *workers):
    process.start()
for process in (other, *workers):
    process.join()
codes = [process.exitcode for process in (other, *workers)]
print(f"weight {np.load('weight.npy').item()}, codes {codes}")
"""
ONE_WEIGHT = """
lr_policy: "fixed" base_lr: 1 net_param {
  layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 1 dim: 1 } } }
  layer { name: "y" type: "InnerProduct" bottom: "x" top: "y" loss_weight: 1
          inner_product_param { num_output: 1 } } }
"""


def test_the_ranks_do_the_work_of_a_scripts_process_for_each_gpu(folder):
    Path("script.py").write_text(GPU_WORKERS)
    Path("solver.prototxt").write_text(ONE_WEIGHT)
    output = run("run", "--engine=reference", "script.py", "2", ranks=2)
    assert output.count("weight -3.0, codes [7, 0, 0]") == 2
    assert "mpirun -np 3" in failure("run", "script.py", "3", ranks=2)
