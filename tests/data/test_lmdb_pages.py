"""LMDB files that are short but sound, cut short, or zeroed. None may kill the process."""

from pathlib import Path

import lmdb
import pytest

from mpicaffe.data.databases import Lmdb
from mpicaffe.errors import UserError

pytestmark = pytest.mark.parametrize("version", [0, 1])


def write(folder, version, size, count):
    """Records that are deleted as soon as they are added leave the last pages unwritten."""
    records = {b"%0200d" % i: bytes([i % 255 + 1]) * size for i in range(count)}
    keys = list(records)
    with lmdb.open(str(folder), map_size=1 << 26, lib_version=version) as environment:
        for start in range(0, count, count // 4):
            with environment.begin(write=True) as transaction:
                for key in keys[start : start + count // 4]:
                    transaction.put(key, records[key])
                for key in keys[-2:]:
                    transaction.delete(key)
        page = environment.stat()["psize"]
        needed = (environment.info()["last_pgno"] + 1) * page
    return list(records.items())[:-2], page, needed


def copies(folder, contents):
    for number, content in enumerate(contents):
        (copy := Path(folder, f"copy{number}")).mkdir()
        (copy / "data.mdb").write_bytes(content)
        yield str(copy)


def test_a_file_may_end_before_its_last_page_but_not_before_its_last_record(tmp_path, version):
    records, page, needed = write(tmp_path, version, 12_000, 40)
    content = (tmp_path / "data.mdb").read_bytes()
    assert version or len(content) < needed
    assert list(Lmdb(str(tmp_path)).items()) == records
    refused = 0
    for copy in copies(
        tmp_path, (content[:end] for end in range(len(content), 2 * page, -2 * page - 1))
    ):
        try:
            database = Lmdb(copy)
        except UserError as error:
            assert "is cut short" in str(error)
            refused += 1
        else:
            assert list(database.items()) == records
    assert refused > 50


def test_a_zeroed_page_is_an_error_unless_it_was_free(tmp_path, version):
    records, page, _ = write(tmp_path, version, 100, 400)
    content = (tmp_path / "data.mdb").read_bytes()
    starts = range(2 * page, len(content), page)
    refused = 0
    for copy in copies(
        tmp_path, (content[:at] + bytes(page) + content[at + page :] for at in starts)
    ):
        try:
            database = Lmdb(copy)
            assert database.last_item() == records[-1]
            assert database.items_at(range(len(records)))[1] == [value for _, value in records]
        except UserError as error:
            assert "is damaged" in str(error) or "is cut short" in str(error)
            refused += 1
    assert refused > 30
