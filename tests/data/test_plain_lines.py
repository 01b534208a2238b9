"""Lists read many lines at a time give what they give line by line."""

import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from mpicaffe.data.lists import read_image_list, read_pair_list
from mpicaffe.data.plain_lines import plain_lines
from mpicaffe.errors import UserError

pytestmark = pytest.mark.usefixtures("folder")
PLAIN = ["a.png 0", "b/7 12", "é/猫.png\t-1.5", "two words.png 3", "a,b.png 1", ""]
ODDITIES = [*' \t#",;-.7e\x1a\x1c\xa0\u200b\ufeff\udce9', " 1", "99999999999", "\n", "\r"]


@st.composite
def odd_lines(draw):
    line = draw(st.sampled_from(PLAIN))
    at = draw(st.integers(0, len(line)))
    return line[:at] + draw(st.sampled_from(ODDITIES)) + line[at:]


def entries(files):
    return [(files.name(index), files.place(index)) for index in range(len(files))]


def as_images():
    images = read_image_list("list.txt")
    return entries(images), list(images.labels), images.has_labels


def as_pairs():
    return [entries(files) for files in read_pair_list("list.txt", "", "a mask")]


def outcome(read):
    try:
        return read()
    except UserError as error:
        return str(error)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PLAIN) | odd_lines(), max_size=4), st.sampled_from([3, 20, 1000]))
@example(["a.png 1 2"], 1000)
@example(["a.png, 2"], 1000)
@example(["a.png,1 2"], 1000)
def test_entries_and_errors_are_the_same(lines, piece):
    Path("list.txt").write_bytes("\r\n".join(lines).encode(errors="surrogateescape"))
    for read in (as_images, as_pairs):
        with patch("mpicaffe.data.lists.plain_lines", return_value=None):
            expected = outcome(read)
        with patch("mpicaffe.formats.files._PIECE", piece):
            assert outcome(read) == expected


@pytest.mark.parametrize("line", PLAIN[:-1])
def test_common_lines_are_plain(line):
    lines = plain_lines(f"{line}\n\n{line}\n", 5)
    assert lines.labels().tolist() == [float(line.split()[-1])] * 2
    assert lines.numbers.tolist() == [5, 7]


def test_no_other_kind_of_space_is_plain():
    spaces = set(filter(str.isspace, map(chr, range(sys.maxunicode)))) - set(" \t\n")
    assert not [space for space in spaces if plain_lines(f"a{space}b 1\n", 1)]
