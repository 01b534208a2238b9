"""Lists, images and databases as people save them, and as they go bad."""

import gc
import os
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mpicaffe.data.databases import open_database
from mpicaffe.data.datums import decode_datum
from mpicaffe.data.images import decode_image, read_image
from mpicaffe.data.lists import read_file_list, read_image_list
from mpicaffe.errors import UserError
from tests.support.cases import layer
from tests.support.data_cases import database, hdf5_data, image_data, window_data
from tests.support.data_files import (
    batches,
    encode,
    encoded_datum,
    noise,
    write_leveldb,
    write_video,
)
from tests.support.databases import datum, write_lmdb
from tests.support.nets import make_net
from tests.support.paths import FIXTURES

pytestmark = pytest.mark.usefixtures("folder")
IMAGE = noise(6, 7, 3)
PLANES = IMAGE.transpose(2, 0, 1)
NAMES = ["a.png", "two words 2.png", "café/é.png"]
CLEAN = "a.png 0\ntwo words 2.png 1\ncafé/é.png 12\n"
SAVED_AS = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "latin-1 comment": "# données 3\n".encode("latin-1") + CLEAN.encode(),
    "decomposed": CLEAN.replace("é", "e\u0301").encode(),
    "windows": CLEAN.replace("/", "\\").replace("\n", "\r\n").encode(),
    "loose": '\n a.png\t0 \n\n"two words 2.png"   1.0\ncafé/é.png +12'.encode(),
}


def touch(names, content=None):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content or encode(IMAGE))


@pytest.mark.parametrize("style", SAVED_AS)
def test_lists_as_people_save_them(style):
    touch(NAMES)
    Path("list.txt").write_bytes(SAVED_AS[style])
    images = read_image_list("list.txt")
    assert ([images.path(i) for i in range(3)], list(images.labels)) == (NAMES, [0, 1, 12])
    np.testing.assert_array_equal(read_image(images.path(2)), IMAGE)


@pytest.mark.parametrize("encoding", ["latin-1", "gbk"])
def test_names_in_another_encoding_are_taken_as_bytes(encoding):
    touch(NAMES)
    Path("list.txt").write_text(CLEAN, encoding)
    with pytest.raises(UserError, match=r"list.txt:3: there is no file caf\\x.*save it as UTF-8"):
        read_image_list("list.txt")
    on_disk = os.fsdecode(NAMES[2].encode(encoding))
    touch([on_disk])
    assert read_image_list("list.txt").path(2) == on_disk


def test_a_long_list_keeps_its_line_numbers():
    Path("list.txt").write_text("".join(f"some/folder/{i}.jpg {i}\n\n" for i in range(60_000)))
    images = read_image_list("list.txt")
    assert list(images.labels) == list(range(60_000))
    assert (images.name(59_999), images.place(59_999)) == (
        "some/folder/59999.jpg",
        "list.txt:119999",
    )


@pytest.mark.parametrize("root", ["pictures/", "pictures"])
def test_entries_are_found_beside_their_list_with_one_notice(root, logged):
    touch(f"set/pictures/{name}" for name in NAMES)
    Path("set/list.txt").write_text(CLEAN)
    net = make_net(image_data("set/list.txt", f'batch_size: 3 root_folder: "{root}"'))
    np.testing.assert_array_equal(batches(net, 1)[0], [PLANES] * 3)
    assert logged.text.count("is not under the working directory; using set/pictures/") == 1


def test_a_file_list_has_a_name_on_each_line_or_several():
    touch(["a.h5", "b.h5", "c d.h5"])
    Path("list.txt").write_text("a.h5 b.h5\r\n\r\nc d.h5", "utf-16")
    files = read_file_list("list.txt")
    assert [files.path(i) for i in range(len(files))] == ["a.h5", "b.h5", "c d.h5"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("\n", "", "list.txt: names no images"),
        ("a.png 0\n\na.png cat\n", "", "list.txt:3: expected a path and then a number .* 'cat'"),
        ("a.png 0\na.png 99999999999\n", "", "list.txt:2: expected a path and then a number"),
        ("a.png 0\na.png\n", "", "list.txt:2: expected a path, a space and a label"),
        ("a.png 0\nb.png 0\n", "", "list.txt:2: b.png: cannot be read: No such file"),
        ("list.txt 0\n", "", "list.txt:1: list.txt: is not a readable image: it is damaged"),
        ("train_lmdb 0\n", "", "train_lmdb: is not a file"),
        ("a\0", "", "list.txt: is not a text file"),
        ("a.png 0\nwide.png 0", "", "list.txt:2: wide.png: has the shape 3x6x9, but its batch"),
        ("a.png 0", "new_height: 3", "give both new_height and new_width"),
        ("a.png 0", "new_height: 99999 new_width: 99999", "larger than the limit"),
    ],
)
def test_bad_image_lists(text, options, message):
    touch(["a.png"])
    touch(["wide.png"], encode(noise(6, 9, 3)))
    Path("list.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        make_net(image_data("list.txt", f"batch_size: 2 {options}")).forward()


def test_an_image_over_the_limit_is_refused_from_its_header(capfd):
    jpeg = bytearray(encode(IMAGE, ".jpg"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60_000, 60_000)
    with pytest.raises(UserError, match="huge: is larger than the limit of 268435456 pixels"):
        decode_image(bytes(jpeg), "huge")
    with pytest.raises(UserError, match="cut: is not a readable image"):
        decode_image(encode(IMAGE, ".bmp")[:60], "cut")
    assert capfd.readouterr().err == ""


def test_encoded_records_of_other_depths_and_channels_need_force_color():
    deep, grey = encoded_datum(IMAGE * np.uint16(256)), encoded_datum(IMAGE[..., 0])
    for name, record, message in (("deep", deep, "16-bit"), ("grey", grey, "3 channel")):
        write_lmdb(name, [encoded_datum(IMAGE), record])
        with pytest.raises(UserError, match=f"record '00000001': .*{message}.*force_color"):
            make_net(database(name, "batch_size: 2")).forward()
        net = make_net(database(name, "batch_size: 2", "force_color: true"))
        np.testing.assert_array_equal(batches(net, 1)[0, :, 0], [PLANES[0]] * 2)


def test_byte_float_and_encoded_records_mix_in_a_batch():
    write_lmdb("mixed", [datum(PLANES), encoded_datum(IMAGE), datum(PLANES + np.float32(0.5))])
    found = batches(make_net(database("mixed", "batch_size: 3")), 1)[0]
    np.testing.assert_array_equal(found, [PLANES, PLANES, PLANES + 0.5])


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_leveldb_is_read_despite_its_lock_and_left_as_it_was(monkeypatch):
    os.mkdir("scratch")
    monkeypatch.setattr("tempfile.tempdir", os.path.abspath("scratch"))
    values = [noise(5000, seed=seed).tobytes() for seed in range(60)]
    write_leveldb("db", values, write_buffer_size=1 << 16)  # some in tables, some in the log
    highest = max(int(path.stem) for path in Path("db").glob("0*"))
    for number in range(highest + 1, highest + 6):  # as a writer that was killed leaves them
        Path(f"db/{number:06}.ldb").write_text("unfinished")
    before = contents("db")
    assert [value for _, value in open_database("db").items()] == values
    assert (contents("db"), os.listdir("scratch")) == (before, [])
    with pytest.importorskip("plyvel").DB("db"):
        opened = open_database("db")
        assert (len(opened), opened.item(41)) == (60, (b"00000041", values[41]))


def test_a_half_read_leveldb_survives_the_garbage_collector():
    write_leveldb("db", [b"value"] * 50)
    for _ in range(5):
        cycle = [open_database("db")]
        cycle.append(cycle)
        assert cycle[0].item(1) == (b"00000001", b"value")
        folder = cycle[0]._view.folder
        del cycle
        gc.collect()
        assert not os.path.exists(folder)


def test_bad_leveldbs(monkeypatch):
    write_leveldb("empty", [])
    with pytest.raises(UserError, match="empty: is empty"):
        open_database("empty")
    table = Path(shutil.copytree(FIXTURES / "data/raw_leveldb", "db"), "000005.ldb")
    table.write_bytes(b"x" + table.read_bytes()[1:])
    with pytest.raises(UserError, match=r"db: .*(checksum|corrupt)"):
        list(open_database("db").items())
    table.unlink()
    with pytest.raises(UserError, match=r"db: cannot be opened: .*missing .* db/000005"):
        open_database("db")
    monkeypatch.setitem(sys.modules, "plyvel", None)
    with pytest.raises(UserError, match=r"db: a LevelDB needs plyvel.*\[leveldb\]"):
        open_database("db")
    with pytest.raises(UserError, match=r"\.: is not a database"):
        open_database(".")


def video(options):
    options = f"video_data_param {{ {options} }} data_param {{ batch_size: 4 }}"
    return make_net(layer("VideoData", "", "data label", options))


def test_video_frames_are_skipped_and_wrap_round():
    frames = noise(10, 8, 10, 3)
    write_video("é.avi", frames)
    net = video('video_type: VIDEO video_file: "é.avi" skip_frames: 2')
    expected = frames[[2, 5, 8, 2, 5, 8, 2, 5]].transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(np.concatenate(batches(net, 2)), expected)
    assert not net.blobs["label"].data.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "a webcam is not supported"),
        ('video_type: VIDEO video_file: "none.avi"', "none.avi: there is no such video file"),
        ('video_type: VIDEO video_file: "text.avi"', "text.avi: is not a readable video"),
        ('video_type: VIDEO video_file: "v.avi" skip_frames: 5', "v.avi: frame 6: is missing"),
    ],
)
def test_bad_videos(options, message):
    Path("text.avi").write_text("no video")
    write_video("v.avi", noise(2, 8, 10, 3))
    with pytest.raises(UserError, match=message):
        video(options)


WINDOWS = "# 0\ntwo words.png\n3\n6\n7\n2\n1 0.8 0 0 3 3\n0 0.1 2 2 6 5\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("# 0", "0", 'windows.txt:1: expected "# index"'),
        (" 6 5\n", "", "windows.txt:8: expected a window"),
        ("1 0.8", "0 0.8", "windows.txt:7: a foreground window needs a class"),
        ("0.8", "0.2", "no window has an overlap of fg_threshold"),
        ("0 0.1", "1 0.7", "no window has an overlap under bg_threshold"),
        ("6 5", "7 5", "windows.txt:8: the window does not lie in its image of 7 x 6"),
        ("two", "three", "windows.txt:2: three words.png: cannot be read"),
    ],
)
def test_bad_window_files(old, new, message):
    touch(["two words.png"])
    Path("windows.txt").write_text(WINDOWS.replace(old, new))
    with pytest.raises(UserError, match=message):
        make_net(window_data("windows.txt", "batch_size: 4")).forward()


@st.composite
def mutated(draw, content):
    content = bytearray(content)
    pieces = st.binary(max_size=3) | st.text("0123456789-. #\n", max_size=12).map(str.encode)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        content[start : start + draw(st.integers(0, 3))] = draw(pieces)
    return bytes(content[: draw(st.none() | st.integers(0, len(content)))])


mutating = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
RECORDS = {
    "raw": datum(PLANES[:, :2, :2], 1),
    "float": datum(PLANES[:1, :2, :2].astype(np.float32)),
    "png": encoded_datum(IMAGE),
    "jpeg": encoded_datum(IMAGE, suffix=".jpg"),
}


@mutating
@given(st.data())
@pytest.mark.parametrize("kind", RECORDS)
def test_a_mutated_record_gives_pixels_or_a_clear_error(kind, data):
    assert decode_datum(RECORDS[kind], "the key")[0].size
    try:
        pixels, _ = decode_datum(data.draw(mutated(RECORDS[kind])), "the key")
    except UserError as error:
        assert str(error).startswith("the key: ")
    else:
        assert pixels.ndim == 3 and pixels.size and pixels.dtype in (np.uint8, np.float32)


LISTS = {
    "images": (CLEAN, image_data("list.txt", "batch_size: 3")),
    "hdf5": ("a.h5\nb.h5\n", hdf5_data("list.txt", "batch_size: 7")),
    "windows": (WINDOWS, window_data("list.txt", "batch_size: 4 context_pad: 1")),
}


@pytest.mark.parametrize("kind", LISTS)
def test_a_mutated_list_gives_a_batch_or_a_clear_error(kind):
    touch([*NAMES, "two words.png"])
    for name in ("a.h5", "b.h5"):
        shutil.copy(FIXTURES / "data" / name, name)
    text, net = LISTS[kind]

    def read(content):
        Path("list.txt").write_bytes(content)
        assert np.isfinite(batches(make_net(net, "reference"), 1)).all()

    @mutating
    @given(mutated(text.encode()))
    def try_mutations(content):
        try:
            read(content)
        except UserError as error:
            assert "list.txt" in str(error)

    read(text.encode())
    try_mutations()
