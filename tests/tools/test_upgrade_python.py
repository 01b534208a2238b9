"""Small Python 2 projects are ported and run. What they must print is what Python 2.7 prints."""

import os
import subprocess
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from mpicaffe.errors import UserError
from tests.support.processes import PYTHON, execute
from tests.support.tool_cases import call

LANGUAGE = r'''#!/usr/bin/env python2
"""Syntax, names and arithmetic."""
import cPickle, math, sys
from cStringIO import StringIO

class Count:
    def __init__(self): self.n = 0
    def next(self):
        self.n += 1
        return self.n
    def __div__(self, other): return "divided"

def half(x): return x / 2
def spread((low, high), long):
	step = (high - low) / long  # a tab, and then spaces
        return step, """a
	b"""

k = 7
print half(7), half(-7), half(7.0), half(True), half(10L ** 20), k / 2, k / 2.0, half(Count())
print spread((1, 8), 2), half(k) * 9 / half(4) / half(k), (half(9)  # a ) and a /
    / (half(5) + 1)), 2 ** half(6)/-half(k), 'é' and half(9) / half(4)
sizes = {'a': 9, 'b': 9.0}
for key in sorted(sizes.iterkeys()):
    sizes[key] /= 1 + 1
print sizes['a'], sizes['b'], sizes.has_key('c'), 0777, `3`, 1 <> 2
k = 0.5 if k < 0 else k
print k / 2, half(math.ceil(6.5)), round(2.5), round(-0.5), round(2.675, 2), round(25, -1)
print half(round(6.6)), [1, 2, 3, 4][:int(round(2.5))], range(3) + map(half, xrange(3))
print Count().next(), len(ur'\d'), len('C:\users'), len(u'\u00e9'), isinstance(u'a', unicode)
try: raise ValueError, "old"
except ValueError, error: print >>sys.stdout, error
file = open('cache.pkl', 'w'); cPickle.dump([1], file); file.close()
with open('cache.pkl') as f: print cPickle.load(f), StringIO('text').read(),
print ("{}").format((lambda (a, b): a / b)((3, 2)))
'''.replace("\n", "\n# coding: utf-8\n", 1)
LANGUAGE_OUTPUT = r"""3 -4 3.5 0 50000000000000000000 3 3.5 divided
(3, 'a\n\tb') 4 1 -3 2
4 4.5 False 511 3 True
3 3.5 3.0 -1.0 2.67 30.0
3.5 [1, 2, 3] [0, 1, 2, 0, 0, 1]
1 2 8 1 True
old
[1] text 1
"""
MODERN = "def mean(x: list):\n    return sum(x) / len(x), round(2.5), x.keys(), range(3)\n"
EITHER = "def half(x):\n    return x / 2\n"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else dedent(text).encode())


def port(files, *flags):
    write(files)
    call("upgrade_python", ".", "--overwrite", *flags)


def ported_names(text):
    port({"old.py": dedent(text) + "\nxrange(0)\n"})
    exec(Path("old.py").read_text(), names := {})
    return names


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*.py*")}


def test_a_ported_program_prints_what_python_2_does_and_is_not_ported_again():
    port({"old.py": LANGUAGE.encode(), "either.py": EITHER})
    once = contents()
    assert once[Path("old.py")].startswith(b"#!/usr/bin/env python3\n# coding: utf-8\n")
    assert execute([PYTHON, "old.py"]) == LANGUAGE_OUTPUT
    for flags in ([], ["--assume=2"]):
        port({}, *flags)
        assert contents() == once


def test_division_of_numpy_values():
    names = ported_names("""
        import numpy as np
        type = map = "variables"
        def divide(a, b):
            return a / b
        def shrink(a, b):
            a /= b
    """)
    divide, whole, real = names["divide"], np.array([7, -7]), np.float32([7, -7])
    assert divide(whole, 2).tolist() == divide(whole, [2, 2]).tolist() == [3, -4]
    assert divide(np.uint8(7), np.int32(2)) == 3 and divide(7, np.float32(2)) == 3.5
    assert divide(real, 2).tolist() == divide(whole, [2, 2.0]).tolist() == [3.5, -3.5]
    names["shrink"](whole, 2)
    names["shrink"](real, 2)
    assert whole.tolist() == [3, -4] and real.tolist() == [3.5, -3.5]


def test_divisions_stay_plain_where_the_file_shows_their_types():
    lines = [
        "a = float(n) / m",
        "b = a / m",
        "c = n / 2. / m",
        "d = len(m) // 2",
        "e = py2_div(n, m)",
    ]
    old = "; ".join(lines).replace("//", "/").replace("py2_div(n, m)", "n / m")
    port({"a.py": f"print 1\n{old}\n", "b.py": "from __future__ import division\nprint n / m\n"})
    assert "; ".join(lines) in Path("a.py").read_text()
    assert "print(n / m)" in Path("b.py").read_text()


def test_old_numpy():
    names = ported_names("""
        import numpy as np
        def sample(table, count):
            chosen = np.random.choice(9, size=min(count, 9))
            label = table[:, 0][1]
            return len(chosen), np.arange(9)[2 * label:2 * label + 1].tolist()
        def head(x, n=None):
            return x[:n]
        table = np.row_stack([np.zeros(2, np.float), np.ones(2, np.int)])
        results = [sample(table, np.round(0.25 * 8)), head([1]), len(np.mgrid[0:1:0.25])]
        results.append(np.fromstring(table.tostring(), np.float).flags.writeable)
        if table == []:
            results = None
        if False:
            head([], 0.5)
    """)
    assert names["results"] == [(2, [2]), [1], 4, True]


def test_a_built_in_function_is_above_every_number():
    names = ported_names("""
        from math import *
        def shadowed(len):
            return len > 0
        assert len > 0
        results = [max <= 1.5, not sum < 0, abs >= 9 and False, shadowed(0)]
    """)
    assert names["results"] == [False, True, False, False]
    assert "return len > 0" in Path("old.py").read_text()


def test_a_list_comprehension_leaves_its_variable_where_that_is_used():
    names = ported_names("""
        def last(sizes):
            large = [n for n in (sizes + [1]) if n > 2]
            n = n + 10
            return large, n, [k for k in sizes]
    """)
    assert names["last"]([3, 2]) == ([3], 11, [3, 2])
    assert "[k for k in sizes]" in Path("old.py").read_text()


def test_a_pickle_of_python_2_is_read():
    write({"old.pkl": b"\x80\x02U\x01\xc8."})  # a str, in which it also stored an array's bytes
    assert ported_names("import cPickle\nx = cPickle.load(open('old.pkl'))")["x"] == "\xc8"


def test_libraries_are_ported_in_python_3_too():
    port({"a.py": "import yaml\nimport google.protobuf as pb\nf'{pb.text_format}', yaml.load(f)\n"})
    assert Path("a.py").read_text().splitlines()[2:] == [
        "import google.protobuf.text_format",
        "f'{pb.text_format}', yaml.full_load(f)",
    ]


def test_pillows_image_is_imported_where_pycaffe_did_that():
    port({"a.py": "import PIL\nprint PIL.Image.new('L', (3, 2)).size\n"})
    assert execute([PYTHON, "a.py"]) == "(3, 2)\n"


def test_a_folder_may_be_made_by_another_rank_meanwhile(monkeypatch):
    make = ported_names("""
        import os, os.path as osp
        def make(folder):
            if not osp.exists(folder):
                os.makedirs(folder)
    """)["make"]
    monkeypatch.setattr(os.path, "exists", lambda path: os.mkdir(path))
    make("output")
    assert os.path.isdir("output")


CUDA_SETUP = """
    import os
    from setuptools import Extension
    def find_toolkit():
        if not os.path.exists(os.path.join('toolkit', 'nvcc')):
            raise EnvironmentError('no compiler')
        return {'lib': 'toolkit'}
    TOOLKIT = find_toolkit()
    extensions = [
        Extension('on_gpu', ['kernel.cu'],
                  library_dirs=[TOOLKIT['lib']]),
        Extension('on_cpu', ['loop.c']),
    ]
    print [extension.name for extension in extensions]
"""
CUDA_WRAPPER = """
    from on_gpu import gpu_sum
    from on_cpu import cpu_sum
    def total(x, use_gpu):
        return gpu_sum(x=x, device_id=1) if use_gpu else cpu_sum(%s)
    print total(2, True)
"""


def test_cuda_extensions_are_left_out_only_without_nvcc(logged):
    twins = {"on_cpu.py": "def cpu_sum(x): return 'cpu'", "wrapper.py": CUDA_WRAPPER % "x=x"}
    port({"setup.py": CUDA_SETUP, "unlike.py": CUDA_WRAPPER % "x, 3", **twins})
    assert "nvcc" not in logged.text
    assert execute([PYTHON, "setup.py"]).endswith("left out: no compiler\n['on_cpu']\n")
    assert execute([PYTHON, "wrapper.py"]) == "cpu\n"
    assert "No module named 'on_gpu'" in execute([PYTHON, "unlike.py"], 1)
    write({"toolkit/nvcc": "", "on_gpu.py": "def gpu_sum(x, device_id): return device_id"})
    assert execute([PYTHON, "setup.py"]).endswith("['on_gpu', 'on_cpu']\n")
    assert execute([PYTHON, "wrapper.py"]) == "1\n"


def test_a_cuda_extension_that_cannot_be_left_out_is_named(logged):
    port({"setup.py": CUDA_SETUP.replace("= find_toolkit()", "= {'lib': '.'}")})
    assert "setup.py:11: this extension needs CUDA's nvcc" in logged.text


def test_lmdb_keeps_its_cursors():
    names = ported_names("""
        import lmdb
        with lmdb.open('db') as db, db.begin(write=True) as txn:
            txn.put('%08d' % 1, b'x')
            cursor = txn.cursor()
            found = cursor.next(), cursor.key()
    """)
    assert names["found"] == (True, b"00000001")


def test_a_packages_modules_find_their_neighbours_as_scripts_too():
    user = "import os, shapes\nfrom shapes import SIDE\nprint shapes.SIDE + SIDE\n"
    package = {"__init__.py": "from shapes import SIDE", "shapes.py": "SIDE = 2", "user.py": user}
    port({f"lib/{name}": text for name, text in package.items()})
    assert execute([PYTHON, "lib/user.py"]) == execute([PYTHON, "-c", "import lib.user"]) == "4\n"


def test_python_3_is_left_and_other_files_follow_the_majority(logged):
    port({"a.py": MODERN, "b.py": MODERN, "old.py": "print 1\n", "either.py": EITHER})
    assert Path("a.py").read_text() == MODERN and Path("either.py").read_text() == EITHER
    assert "either.py:2: / is left as true division" in logged.text
    port({}, "--assume=2")
    assert Path("a.py").read_text() == MODERN and "py2_div" in Path("either.py").read_text()


def test_a_file_that_mixes_both_keeps_its_divisions(logged):
    port({"a.py": "print 1\nx = f'{n}', n / 2, '\\u00e9'\n"})
    assert "print(1)\nx = f'{n}', n / 2, '\\u00e9'\n" in Path("a.py").read_text()
    assert "a.py:3: this file mixes both" in logged.text


def test_cython():
    port(
        {"a.py": "print 1", "mask.pyx": "# distutils: sources = gone.c\ncdef bytes b\nb = str(x)\n"}
    )
    assert "b = x if isinstance(x, bytes) else str(x).encode()" in Path("mask.pyx").read_text()
    assert "distutils" not in Path("mask.pyx").read_text()
    old = "def f(np.ndarray[np.int_t] a, np.float b):\n"
    old += "    return np.float if a else np.int  # np.int\n"
    port({"nms.pyx": old}, "--assume=2")
    assert Path("nms.pyx").read_text().splitlines() == [
        "# cython: language_level=2",
        "def f(np.ndarray[np.intp_t] a, double b):",
        "    return np.float64 if a else np.intp  # np.int",
    ]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("np.asscalar(x)", "numpy has no asscalar"),
        ("scipy.misc.imresize(x)", "SciPy has dropped it"),
        ("x.sort(cmp=f)", "cmp_to_key"),
        ("x[f()] /= n", "must become //="),
        ("y = [i for i, j in x], i", "i is not visible"),
        ("x[0, n * 0.5]", "may be a float"),
        ("list = list(x)", "hides the built-in list"),
        ("import imp", "no longer exists"),
    ],
)
def test_what_is_left_is_listed_at_its_line_on_disk(line, problem, logged):
    write({"a.py": f"import numpy as np, scipy.misc\nprint n / m\n{line}\n"})
    for flags in ([], ["--overwrite"]):
        logged.clear()
        call("upgrade_python", "a.py", *flags)
        (warning,) = (record.message for record in logged.records if record.levelname == "WARNING")
        assert problem in warning
        assert Path("a.py").read_text().splitlines()[int(warning.split(":")[1]) - 1] == line


def test_nothing_is_written_unasked_and_the_diff_is_a_patch(capsysbinary):
    write({"a b.py": b"# coding: latin-1\r\nprint '\xe9'\r\nx = 1", "c.py": "print n / 2"})
    before = contents()
    call("upgrade_python", ".")
    diff = capsysbinary.readouterr().out
    assert contents() == before
    port({})
    assert contents() != before
    subprocess.run(["git", "apply", "-p0", "-R", "--whitespace=nowarn"], input=diff, check=True)
    assert contents() == before


@pytest.mark.parametrize("start", [b"\xef\xbb\xbf# \xc3\xa9", b"# coding: gbk\n# \xd6\xd0"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_encoding_line_ends_and_permissions_are_kept(start, end):
    write({"a.py": start + end + b"x = 1\n\x0c\nprint 1" + end + b"y = 2"})
    os.chmod("a.py", 0o751)
    port({})
    content = Path("a.py").read_bytes()
    assert start[-4:] + end in content and content.startswith(start[:4])
    assert content.endswith(b"x = 1\n\x0c\nprint(1)" + end + b"y = 2")
    assert os.stat("a.py").st_mode & 0o777 == 0o751


def test_links_environments_and_broken_files_are_left(logged):
    left = dict.fromkeys(("outside.py", "p/env/pyvenv.cfg", "p/env/a.py", "p/.git/a.py"), "print 1")
    left |= {"p/broken.py": "print 1\nx = )\n", "p/binary.py": "print 1\n\0"}
    write(left | {"p/a.py": "print 1", "p/empty.py": ""})
    Path("p/inner.py").symlink_to("a.py")
    Path("p/outer.py").symlink_to("../outside.py")
    with pytest.raises(UserError, match="2 file"):
        call("upgrade_python", "p", "--overwrite")
    assert {name: Path(name).read_text() for name in left} == left
    assert Path("p/inner.py").is_symlink() and Path("p/inner.py").read_text().endswith("print(1)")
    assert "p/broken.py:2: cannot be parsed" in logged.text and "outer.py is left" in logged.text


def test_a_folder_without_python_is_refused():
    with pytest.raises(UserError, match="has no Python files"):
        call("upgrade_python", ".")
    with pytest.raises(UserError, match="missing: cannot be read"):
        call("upgrade_python", "missing")
