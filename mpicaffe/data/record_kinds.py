"""What a database's records are: Datums, or a fork's message around a Datum."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from mpicaffe.core.registry import Registry
from mpicaffe.data.databases import Database
from mpicaffe.data.datums import parse_datum
from mpicaffe.errors import UserError
from mpicaffe.formats import schema


class RecordKind(NamedTuple):
    layer: str  # the type that reads it
    # From a record and its name, its Datum and its label. Raises UserError for another kind.
    parse: Callable[[bytes, str], tuple[schema.Datum, Any]]
    # For labels that are not numbers: what `inspect` says of them, given the classes' names.
    describe: Callable[[Sequence[Any], dict[int, str]], Iterator[str]] | None = None


def _parse(value: bytes, name: str) -> tuple[schema.Datum, int]:
    datum = parse_datum(value, name)
    return datum, datum.label


DATUM = RecordKind("Data", _parse)
_FORKS_KINDS: Registry[RecordKind] = Registry("record kind")


def kind_of(database: Database) -> RecordKind:
    """The kind as which its first record has pixels. Without one, DATUM's errors will say why."""
    _, value = database.item(0)

    def fits(kind: RecordKind) -> bool:
        with suppress(UserError):
            datum, _ = kind.parse(value, "")
            return bool(datum.data or datum.float_data)
        return False

    if fits(DATUM):
        return DATUM
    return next(filter(fits, (_FORKS_KINDS[name] for name in _FORKS_KINDS)), DATUM)
