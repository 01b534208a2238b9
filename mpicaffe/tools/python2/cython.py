"""Cython files, which no parser of ours can read, and Cython itself can still read as Python 2."""

import re
from pathlib import Path

from mpicaffe.tools.python2.sources import add_to_head

_LEVEL = "# cython: language_level=2\n"
_SKIPPED = r"""#.*|(?s:\"\"\".*?\"\"\"|'''.*?''')|"(?:\\.|[^"\n])*"|'(?:\\.|[^'\n])*'"""
_TYPES = {"float": "float64", "int": "intp", "int_t": "intp_t", "long_t": "longlong_t"}
_C_TYPES = {"float": "double", "int": "long"}
_OLD_TYPE = re.compile(
    rf"{_SKIPPED}|(?<![\w.])(?P<numpy>np|numpy)\.(?P<type>{'|'.join(_TYPES)})\b"
    r"(?P<declares>(?= +(?!(?:and|else|for|if|in|is|not|or)\b)\w))?"
)


def port_cython(text: str, path: Path, *, keeps_python_2: bool) -> str:
    """The directive keeps `/`, `print` and relative imports as they were."""
    if keeps_python_2 and "language_level" not in text:
        text = add_to_head(_port_bytes(text), _LEVEL)
    return _OLD_TYPE.sub(_new_type, _disarm_stale_sources(text, path))


def _disarm_stale_sources(text: str, path: Path) -> str:
    """Old versions of Cython's build_ext did not read these lines, so wrong ones went unnoticed."""
    for line, names in re.findall(r"(?m)^(# *distutils: *sources *=(.*))$", text):
        folders = path.absolute().parents
        if not any((folder / name).exists() for name in names.split() for folder in folders):
            text = text.replace(line, f"# not found:{names}")
    return text


def _port_bytes(text: str) -> str:
    """Under any directive, `str` gives text, which a variable for bytes does not take."""
    for name in re.findall(r"cdef bytes (\w+)", text):
        assignment = rf"(?m)^( *{name} = )str\(([^()\n]+)\)$"
        text = re.sub(assignment, r"\1\2 if isinstance(\2, bytes) else str(\2).encode()", text)
    return text


def _new_type(match: re.Match[str]) -> str:
    if not match["type"]:
        return match[0]
    if match["declares"] is not None and match["type"] in _C_TYPES:
        return _C_TYPES[match["type"]]
    return f"{match['numpy']}.{_TYPES[match['type']]}"
