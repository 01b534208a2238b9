"""No module imports itself through others, whether at its top, in a function or for types."""

import ast
import graphlib

import pytest

from tests.support.paths import ROOT

EXCEPTIONS = {
    ("mpicaffe", "mpicaffe.cli.main"),  # the public `main` starts the command line
    ("mpicaffe.net.run.eager", "mpicaffe.net.net"),  # only to annotate its owner
}


def imports(text, modules):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def check(texts):
    graph = {
        name: {other for other in imports(text, texts) if (name, other) not in EXCEPTIONS}
        for name, text in texts.items()
    }
    graphlib.TopologicalSorter(graph).prepare()


def test_a_circle_is_found():
    with pytest.raises(graphlib.CycleError):
        check({"p.a": "from p import b", "p.b": "def late():\n    from p.a import x"})


def test_the_package_has_no_import_circle():
    def name(path):
        return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")

    texts = {name(path): path.read_text() for path in (ROOT / "mpicaffe").rglob("*.py")}
    assert "mpicaffe.engines.cuda" in texts
    check(texts)
