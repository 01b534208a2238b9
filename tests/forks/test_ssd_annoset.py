"""convert_annoset and its companions, and the other tools on its databases."""

import json
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest

from mpicaffe.data.databases import open_database
from mpicaffe.data.images import decode_image
from mpicaffe.errors import UserError
from mpicaffe.forks.ssd.records import objects_of
from mpicaffe.formats import binaryproto, schema
from tests.support import annotated_cases as cases
from tests.support.annotated_cases import voc
from tests.support.databases import write_lmdb
from tests.support.results import recorded
from tests.support.tool_cases import call, digest

ANT = voc([("ant", 2, 4, 10, 16, 1)], (20, 40))
ANT_ROW = [1, 0, 0.05, 0.2, 0.25, 0.8, 1]


@pytest.fixture(autouse=True)
def _annotated_set(folder):
    cases.write_set()


def convert(case, *flags, database="db"):
    call("convert_annoset", *flags, *cases.CONVERSIONS[case].split(), database)
    return [schema.AnnotatedDatum.FromString(value) for _, value in open_database(database).items()]


@pytest.mark.parametrize("case", cases.CONVERSIONS)
def test_the_database_is_the_fork_s_byte_for_byte(case):
    convert(case)
    assert digest("db") == recorded("annotated.npz")[f"database/{case}"]


@pytest.mark.parametrize("case", cases.SMALL_FILES)
def test_sizes_and_label_maps_are_the_fork_s(case):
    call(*cases.SMALL_FILES[case].split())
    assert Path("out").read_text() == recorded("annotated.npz")[f"file/{case}"]
    with pytest.raises(UserError, match="out: exists"):
        call(*cases.SMALL_FILES[case].split())


def test_the_order_depends_on_the_seed_and_not_on_the_workers():
    Path("xml.txt").write_text(Path("xml.txt").read_text() * 100)
    for name, flag in ("one", "--workers=1"), ("two", "--workers=2"), ("other", "--seed=1"):
        convert("xml", "--shuffle", flag, database=name)
    assert digest("one") == digest("two") != digest("other")


@pytest.mark.parametrize(
    "content",
    [
        ANT.replace(">2<", ">2.0<").replace(">ant<", ">\n ant\n<").encode(),
        ANT.replace("<difficult>1</difficult>", "")
        .replace("</bndbox>", "</bndbox><difficult>1</difficult>")
        .encode(),
        ANT.replace("<size>", "<path>C:\\图片</path><size>").encode("gbk"),
        f'<?xml version="1.0" encoding="UTF-16"?>\n{ANT}'.encode("utf-16"),
        ANT.replace("<name>", "<part><name>leg</name><bndbox/></part><name>").encode(),
    ],
    ids=["decimals", "late_difficult", "gbk", "utf16", "parts"],
)
def test_xml_as_labelling_tools_write_it(content, logged):
    Path("set/0.xml").write_bytes(content)
    np.testing.assert_allclose(objects_of(convert("xml")[0]), [ANT_ROW])
    assert "0.xml: its boxes are for 20x40, but set/0.bmp is 20x31" in logged.text


def test_a_whole_coco_file_gives_what_its_parts_give():
    whole = {"images": [], "annotations": []}
    for index in range(len(cases.SIZES)):
        part = json.loads(Path(f"set/{index}.json").read_text())
        whole["images"].append({**part["image"], "id": 9 - index, "file_name": f"{index}.bmp"})
        whole["annotations"] += [
            {**item, "image_id": 9 - index, "category_id": float(item["category_id"])}
            for item in part["annotation"]
        ]
    Path("set/all.json").write_text(json.dumps(whole))
    Path("json.txt").write_text("".join(f"{i}.bmp all.json\n" for i in range(len(cases.SIZES))))
    convert("json")
    assert digest("db") == recorded("annotated.npz")["database/json"]


def test_names_with_spaces_and_absent_annotations(logged):
    Path("set/1.bmp").rename("set/my ant.bmp")
    Path("set/1.xml").rename("set/my ant.xml")
    Path("xml.txt").write_text("my ant.bmp my ant.xml\n2.bmp none.xml\n")
    assert [len(objects_of(record)) for record in convert("xml")] == [1, 0]
    assert "1 of the 2 annotation files do not exist" in logged.text


@pytest.mark.parametrize("stated", [(16, 8), (8, 16)], ids=["turned", "unturned"])
def test_a_turned_photo_is_stored_as_it_was_labelled(stated):
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
    jpeg = cv2.imencode(".jpg", np.zeros((8, 16, 3), np.uint8))[1].tobytes()
    segment = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
    Path("set/p.jpg").write_bytes(jpeg[:2] + segment + jpeg[2:])
    Path("set/0.xml").write_text(voc([], stated))
    Path("xml.txt").write_text("p.jpg 0.xml")
    (record,) = convert("xml", "--encoded")
    assert {decode_image(record.datum.data, "", color=c).shape[:2] for c in (None, True)} == {
        stated
    }


@pytest.mark.parametrize(
    ("case", "file", "content", "message"),
    [
        ("xml", "set/3.xml", ANT.replace("ant<", "Ant<"), r"object 1: .* no class 'Ant' \(did you"),
        ("xml", "set/3.xml", ANT.replace(">2<", ">2,5<"), "xmin must be a number, not '2,5'"),
        ("xml", "set/3.xml", ANT.replace(">2<", ">nan<"), "xmin must be a number"),
        ("xml", "set/3.xml", ANT.replace("bndbox", "polygon"), "needs exactly one bndbox"),
        ("xml", "set/3.xml", ANT[:-9], "is not XML: .* line"),
        ("xml", "set/3.xml", "<annotations/>", "is not in VOC's format"),
        ("xml", "set/3.bmp", "", "is not a readable image"),
        ("json", "set/3.json", "{", "is not JSON"),
        ("json", "set/3.json", "[1]", "is not in COCO's format"),
        ("json", "set/3.json", '{"shapes": []}', 'has no "annotation"'),
        ("json", "set/3.json", '{"images": []}', "has 0 entries for the image"),
        ("json", "set/3.json", '{"annotation": [{"category_id": 10}]}', "1: needs a bbox"),
        ("txt", "set/3.txt", "1 2 3 4 5\nant 2 3 4 5", "2: expected a label's number"),
        ("txt", "set/3.txt", "1 0.2 0.2 0.3 0.4", "in fractions of the image"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_is_named_and_nothing_is_written(case, file, content, message, folder):
    Path(file).write_text(content)
    before = set(folder.iterdir())
    with pytest.raises(UserError, match=f"^{case}.txt:4: {file}:.*{message}"):
        convert(case)
    assert set(folder.iterdir()) == before
    assert len(convert(case, "--skip_unreadable")) == len(cases.SIZES) - 1


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("labels.txt", "", "has no item"),
        ("labels.txt", 'item { name: "ant" }', "'ant' has no label"),
        ("labels.txt", cases.label_map(["ant", "ant"]), "gives 'ant' both the label 0 and 1"),
        ("labels.txt", cases.label_map(["ant"]) * 2, "has a name twice"),
        ("xml.txt", "0.bmp 0.xml\n1.bmp", "2: expected an image"),
    ],
)
def test_a_bad_list_or_label_map_is_refused(file, content, message):
    Path(file).write_text(content)
    with pytest.raises(UserError, match=f"^{file}:.*{message}"):
        convert("xml")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ant\nred ant", "2: has 2 field"),
        ("red ant", "--delimiter"),
        ("ant\nant", "a line already"),
        ("7,1,ant", "parted by ','"),
    ],
)
def test_a_bad_list_of_classes_is_refused(content, message):
    Path("names.txt").write_text(content)
    with pytest.raises(UserError, match=message):
        call("create_label_map", "names.txt", "out")


def test_inspect_counts_boxes_and_faults(capsys, logged):
    Path("set/0.xml").write_text(voc([("cat", 9, 4, 2, 16, 0)]))
    rows = np.concatenate(list(map(objects_of, convert("xml"))))
    assert "0.xml: object 1: the box ends before it begins" in logged.text
    call("inspect", "db")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    text = "\n".join(map(" ".join, lines))
    assert "16 box(es), at most 5 in an image; 0 image(s) have none" in text
    assert "so num_classes must be at least 4" in text
    assert "BAD: a box ends before it begins, 1 time(s), first in db: record '00000000_0" in text
    cats = rows[rows[:, 0] == 3]
    (line,) = [line for line in lines if line[-1] == "cat"]
    assert line[:3] == ["3", str(len(cats)), str(int(cats[:, 6].sum()))]


def test_inspect_counts_the_labels_of_whole_images(capsys):
    convert("classes")
    call("inspect", "db")
    assert "3 label(s), from 0 to 2" in capsys.readouterr().out


def test_the_mean_image_needs_one_size():
    images = [np.full((4, 5, 3), value, np.uint8) for value in (10, 21)]
    write_lmdb("flat", [cases.record(image, []) for image in images])
    call("compute_image_mean", "flat", "mean")
    np.testing.assert_array_equal(binaryproto.read_blob("mean"), np.full((1, 3, 4, 5), 15.5))
    convert("xml")
    with pytest.raises(UserError, match=r"needs one shape, .* or give the net mean_value"):
        call("compute_image_mean", "db")
