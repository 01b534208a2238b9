"""A process of launch/gpu-check. It runs the checks that no other has taken, one after another.

Usage: python gpu_worker.py QUEUE, a folder whose plan.json says which checks are wanted.
A check is taken by making its working directory there. Its output stands between two lines of JSON.
"""

import faulthandler
import json
import logging
import os
import re
import sys
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from unittest import SkipTest

from mpicaffe.engines import devices
from mpicaffe.log import GlogFormatter, log
from tests.support import gpu_checks, gpu_suite

# Warnings of what keeps the results right, but costs speed. NCCL never lets ranks share a GPU.
SLOW_PATH = r"(?!.*ranks share a GPU).*(?:cuDNN|im2col|CUDA graph|NCCL).*"
_FINDING = r"^========= (?!COMPUTE-SANITIZER|(?:ERROR|RACECHECK) SUMMARY)(\S.*)"
_BEGIN, _END = '{"begin": ', '{"end": '


@dataclass
class Outcome:
    output: str
    failure: str | None = None
    skipped: str | None = None
    seconds: float = 0
    slow_paths: list[str] = field(default_factory=list)


def outcomes(text):
    """Those in a worker's output, by the checks' numbers."""
    found = {}
    for section in text.split(_BEGIN)[1:]:
        head, _, output = section.partition("\n")
        if ending := re.search(rf"{re.escape(_END)}(.*)}}$", output, re.M):
            outcome = Outcome(output, **json.loads(ending[1]))
        else:
            cause = re.search(r"^(Timeout \(|Fatal Python error).*", output, re.M)
            outcome = Outcome(output, f"its process ended: {cause[0] if cause else 'killed'}")
        if finding := re.search(_FINDING, output, re.M):
            place = re.search(r"^=========\s+at (\w+)", output[finding.start() :], re.M)
            outcome.failure = finding[1] + (f" in {place[1]}" if place else "")
        outcome.slow_paths = re.findall(rf"^W\d{{4}} [^]]*\] ({SLOW_PATH})", output, re.M)
        found[json.loads(_BEGIN + head)["begin"]] = outcome
    return found


class _Warnings(logging.StreamHandler):
    def emit(self, record):
        super().emit(record)
        gpu_checks.engine.cache_clear()  # an engine warns once, and the next check must hear too


def _wait_for_gpu():
    """Raises what a kernel has done wrong, and from then on for good."""
    devices.load_cupy().zeros(1).get()


def _brief(error):
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if f"{os.sep}mpicaffe{os.sep}" in frame.filename][-1:]
    place = "".join(f" ({Path(frame.filename).name}:{frame.lineno})" for frame in own)
    kind = "" if isinstance(error, AssertionError) and str(error) else f"{type(error).__name__}: "
    return f"{kind}{' '.join(str(error).split())[:240]}{place if kind else ''}"


def _run(check):
    began, result = time.monotonic(), {}
    try:
        check.function(*check.arguments)
        _wait_for_gpu()
    except SkipTest as reason:
        result["skipped"] = str(reason)
    except Exception as error:
        traceback.print_exc()
        result["failure"] = _brief(error)
    return result | {"seconds": round(time.monotonic() - began, 2)}


def main(queue):
    plan = json.loads((queue / "plan.json").read_text())
    faulthandler.enable()
    log.addHandler(handler := _Warnings())
    handler.setFormatter(GlogFormatter())
    handler.setLevel(logging.WARNING)
    if plan["sanitizer"]:
        devices.load_cupy().cuda.set_allocator(None)  # an overrun stays inside a pool's block
    checks = gpu_suite.listed(plan["sanitizer"])
    for number in plan["numbers"]:
        check, folder = checks[number], queue / str(number)
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        os.chdir(folder)
        print(json.dumps({"begin": number, "check": f"{check.group}: {check.name}"}), flush=True)
        faulthandler.dump_traceback_later(plan["seconds"], exit=True)
        result = _run(check)
        print(json.dumps({"end": result}), flush=True)
        if "failure" in result:
            _wait_for_gpu()  # if it is spoiled, this process ends and another takes over
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
