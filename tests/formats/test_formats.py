import json
from pathlib import Path

import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import prototxt, schema
from tests.fixtures.record_schema import digests
from tests.support.paths import FIXTURES, ROOT
from tests.support.processes import PYTHON, execute

pytestmark = pytest.mark.usefixtures("folder")
SOLVER = '# r\xe9glages\nnet: "a b.prototxt"\n\n\tbase_lr: 0.5'


def test_the_schema_is_bvlc_caffes():
    expected = json.loads((FIXTURES / "schema.json").read_text())
    assert digests(schema.DESCRIPTOR).items() >= expected.items()


def test_the_packaged_descriptors_are_current(tmp_path):
    execute([PYTHON, ROOT / "proto" / "generate.py", tmp_path])
    for name in ("schema.desc", "saved_schema.desc"):
        packaged = Path(schema.__file__).with_name(name)
        assert (tmp_path / name).read_bytes() == packaged.read_bytes(), "run make schema"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1", "gbk"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(encoding, newline):
    Path("s.prototxt").write_bytes(SOLVER.replace("\n", newline).encode(encoding))
    expected = schema.SolverParameter(net="a b.prototxt", base_lr=0.5, snapshot_prefix="s")
    assert prototxt.read_solver("s.prototxt") == expected


def test_a_folder_as_snapshot_prefix_gets_the_solvers_name():
    Path("mine.prototxt").write_text('snapshot_prefix: "train_lmdb"')
    assert prototxt.read_solver("mine.prototxt").snapshot_prefix == "train_lmdb/mine"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\nbase_rl: 1", ':2: SolverParameter has no field "base_rl" .did you mean "base_lr"'),
        (b"max_iter: 1\nmax_iter: 2", ':2: .*multiple "max_iter"'),
        (b"max_iter: many", ":1: .*many"),
        (b"solver_mode: TPU", ":1: .*TPU"),
        (b'net: "open', ":1: "),
        (b'net: "caf\xe9"', ".*UTF-8"),
        (b'name: "LeNet"', ":1: .*looks like a net"),
        (b"\x08\x00\x01", ": is a binary file"),
        (b'type: "SGD" solver_type: SGD', ": give type or the older solver_type"),
        (b"net_param { layers { } layer { } }", ": has both"),
    ],
)
def test_mistakes_name_the_file_and_line(content, message):
    Path("s.prototxt").write_bytes(content)
    with pytest.raises(UserError, match=f"^s.prototxt{message}"):
        prototxt.read_solver("s.prototxt")
