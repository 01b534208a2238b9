"""The one exception for mistakes in a user's files, flags and data."""

import difflib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class UserError(Exception):
    """A mistake that the user can mend. The command line prints it without a traceback."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put a file or layer name in front of any UserError raised inside."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """An optional library, or an error that says how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f'{purpose} needs {module} ({error}): install mpicaffe with its extra "{extra}", '
            f'as in pip install ".[{extra}]"'
        ) from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """' (did you mean "x"?)' for the known name nearest to a misspelt one, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.7)
    return f' (did you mean "{by_lower_case[nearest[0]]}"?)' if nearest else ""


def format_bytes(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} TiB"


def format_shape(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
