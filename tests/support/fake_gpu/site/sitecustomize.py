"""Python imports this at start-up from the path that fake_gpu.environment() sets."""

import ast
import os

from tests.support import fake_gpu

vars(fake_gpu.machine).update(ast.literal_eval(os.environ["FAKE_GPU"]))
fake_gpu.install()
