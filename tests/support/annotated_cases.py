"""Annotated images, and the cases whose results in SSD's Caffe are in fixtures/annotated.npz."""

import json
from pathlib import Path

import cv2
import numpy as np

from mpicaffe.formats import schema
from tests.support.databases import write_lmdb
from tests.support.tool_cases import write_image

NAMES = ["background", "ant", "bee", "cat"]
SIZES = [(20, 31), (33, 22), (24, 24), (17, 40), (29, 30), (26, 19)]
DETECTION = "--anno_type=detection --label_map_file=labels.txt"
# The flags and the list for convert_annoset.
CONVERSIONS = {
    "xml": f"{DETECTION} --check_label=True set/ xml.txt",
    "json": "--anno_type=detection --label_type=json --label_map_file=ids.txt set/ json.txt",
    "txt": f"{DETECTION} --label_type=txt --gray set/ txt.txt",
    "encoded": f"{DETECTION} --encoded=True --encode_type=bmp set/ xml.txt",
    "resized": f"{DETECTION} --resize_height=8 --resize_width=12 --check_size set/ xml.txt",
    "bounded": f"{DETECTION} --min_dim=24 --max_dim=32 set/ xml.txt",
    "classes": "--anno_type=classification --encoded --encode_type=bmp set/ classes.txt",
}
# Commands that write the file `out`.
SMALL_FILES = {
    "sizes": "get_image_size set xml.txt out",
    "numbered": "get_image_size --name_id_file=numbers.txt set xml.txt out",
    "map": "create_label_map --include_background=true names.txt out",
    "full_map": "create_label_map --delimiter=, fields.txt out",
}


def _resize(options="", height=12, width=16):
    return f"resize_param {{ height: {height} width: {width} {options} }}"


_PAD, _COVER = "resize_mode: FIT_LARGE_SIZE_AND_PAD", "resize_mode: FIT_SMALL_SIZE"
_METHODS = "LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4"
_FILTERS = "decolorize", "gauss_blur", "hist_eq", "clahe", "erode", "posterize", "inverse"
# A transform_param that draws nothing in a test net.
FIXED = {
    "plain": "",
    "scaled": f"{_resize()} mean_value: [104, 117, 123] scale: 0.5",
    "gray": f"{_resize()} force_gray: true",
    **{method: _resize(f"interp_mode: {method}") for method in _METHODS},
    "padded": _resize(f"{_PAD} pad_value: [1, 20, 200]"),
    "reflected": _resize(f"{_PAD} pad_mode: MIRRORED"),
    "repeated": _resize(f"{_PAD} pad_mode: REPEAT_NEAREST"),
    "covered": _resize(_COVER),
    "rescaled": _resize(f"{_COVER} height_scale: 10 width_scale: 8"),
    "cropped": "crop_h: 9 crop_w: 13",
    "centres": f"{_resize()} crop_size: 7 emit_constraint {{}}",
    "overlaps": "crop_size: 12 emit_constraint { emit_type: MIN_OVERLAP emit_overlap: 0.41 }",
    **{name: f"crop_size: 16 noise_param {{ {name}: true }}" for name in _FILTERS},
    "hsv": "crop_size: 16 noise_param { convert_to_hsv: true }",
    "jpeg": "crop_size: 16 noise_param { jpeg: 40 }",
}


def sampler(constraint="", more="max_sample: 1 max_trials: 50", ratio=2, scales=(0.3, 0.7)):
    """At larger scales, the fork aborts whenever rounding makes a crop wider than the image."""
    ranges = "min_scale: {} max_scale: {} ".format(*scales)
    ranges += f"min_aspect_ratio: {1 / ratio} max_aspect_ratio: {ratio}"
    return f"batch_sampler {{ sampler {{ {ranges} }} sample_constraint {{ {constraint} }} {more} }}"


SAMPLERS = (
    "batch_sampler { max_sample: 1 max_trials: 1 }"
    + "".join(sampler(f"min_jaccard_overlap: {least}") for least in (0.1, 0.3, 0.5, 0.7, 0.9))
    + sampler("max_jaccard_overlap: 1")
)
DISTORT = """distort_param { brightness_prob: 0.5 brightness_delta: 32 contrast_prob: 0.5
contrast_lower: 0.5 contrast_upper: 1.5 hue_prob: 0.5 hue_delta: 18 saturation_prob: 0.5
saturation_lower: 0.5 saturation_upper: 1.5 random_order_prob: 0.2 }"""
EXPAND = "expand_param { prob: 0.5 max_expand_ratio: 4 }"
SMALL = _resize("interp_mode: [LINEAR, AREA, NEAREST, CUBIC, LANCZOS4]", 24, 24)
# A transform_param and the samplers, for the one image of `write_flat_database`.
RANDOM = {
    "recipe": (f"{SMALL} {EXPAND} mirror: true mean_value: 20 emit_constraint {{}}", SAMPLERS),
    "coverage": (
        _resize(),
        sampler("min_object_coverage: 1", "max_sample: 3 max_trials: 4")
        + sampler("min_sample_coverage: 0.4 max_sample_coverage: 0.7", "max_trials: 6")
        + sampler("min_jaccard_overlap: 0.2 min_object_coverage: 1", "max_trials: 2")
        + sampler(more="use_original_image: false"),
    ),
    "colours": (f"{_resize()} {DISTORT}", ""),
    "specks": (
        f"{_resize()} crop_size: 10 "
        "noise_param { saltpepper: true saltpepper_param { fraction: 0.3 value: [0, 9, 255] } }",
        "",
    ),
}
QUANTILES = np.linspace(0.02, 0.98, 49)


def data_layer(transform="", options="", source="db", batch=1, kind="AnnotatedData", data=""):
    more = f"annotated_data_param {{ {options} }}" if options else ""
    return f"""layer {{ name: "data" type: "{kind}" top: "data" top: "label" {more}
    data_param {{ source: "{source}" backend: LMDB batch_size: {batch} {data} }}
    transform_param {{ {transform} }} }}"""


def voc(objects, size=None):
    """`objects` are a name, the four edges, and whether it is difficult."""
    text = "<annotation>\n"
    if size:
        text += "  <size><height>{}</height><width>{}</width></size>\n".format(*size)
    for name, *box, difficult in objects:
        edges = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        text += f"  <object>\n    <name>{name}</name><difficult>{difficult}</difficult>\n"
        text += (
            f"    <bndbox>{''.join(f'<{e}>{at}</{e}>' for e, at in edges)}</bndbox>\n  </object>\n"
        )
    return text + "</annotation>\n"


def label_map(names):
    return "".join(f'item {{ name: "{name}" label: {i} }}\n' for i, name in enumerate(names))


def write_set():
    """Image i has i objects. Those of the last reach beyond it."""
    random = np.random.RandomState(0)
    for index, (height, width) in enumerate(SIZES):
        write_image(
            f"set/{index}.bmp", random.randint(256, size=(height, width, 3), dtype=np.uint8)
        )
        rows = []
        for _ in range(index):
            x, y = random.randint(-2 * (index == 5), 10, 2).tolist()
            across, down = random.randint(4, 8 + 8 * (index == 5), 2).tolist()
            rows.append((random.randint(1, 4), x, y, x + across, y + down, random.randint(2)))
        named = [(NAMES[label], *rest) for label, *rest in rows]
        Path(f"set/{index}.xml").write_text(voc(named, (height, width) if index != 2 else None))
        Path(f"set/{index}.txt").write_text("".join("{} {} {} {} {}.5\n".format(*r) for r in rows))
        items = [
            {"category_id": 10 * label, "bbox": [x, y + 0.25, x2 - x, y2 - y], "iscrowd": crowd}
            for label, x, y, x2, y2, crowd in rows
        ]
        content = {"image": {"height": height, "width": width}, "annotation": items}
        Path(f"set/{index}.json").write_text(json.dumps(content))
    numbers = range(len(SIZES))
    for kind in ("xml", "json", "txt"):
        Path(f"{kind}.txt").write_text("".join(f"{i}.bmp {i}.{kind}\n" for i in numbers))
    Path("classes.txt").write_text("".join(f"{i}.bmp {i % 3}\n" for i in numbers))
    Path("numbers.txt").write_text("".join(f"{i} {70 - i}\n" for i in numbers))
    Path("labels.txt").write_text(label_map(NAMES))
    Path("ids.txt").write_text(label_map([0, 10, 20, 30]))
    Path("names.txt").write_text("ant\nbee\n")
    Path("fields.txt").write_text("7,1,fire hydrant\n9,2,stop sign\n")


def record(image, objects):
    """`objects` are a label and the four edges."""
    content = cv2.imencode(".png", image)[1].tobytes()
    datum = {"data": content, "encoded": True, "height": len(image), "width": image.shape[1]}
    groups = [
        {
            "group_label": label,
            "annotation": [{"bbox": dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))}],
        }
        for label, *box in objects
    ]
    return schema.AnnotatedDatum(datum=datum, type=0, annotation_group=groups).SerializeToString()


def write_flat_database():
    image = np.full((120, 160, 3), (60, 140, 200), np.uint8)
    objects = [(1, 0.1, 0.2, 0.5, 0.7), (2, 0.6, 0.1, 0.8, 0.4), (3, 0.3, 0.35, 0.97, 0.9)]
    write_lmdb("db", [record(image, objects)])


def statistics(data, labels):
    """The quantiles over a batch of each channel's mean, the count of boxes, and their edges."""
    rows = labels.reshape(-1, 8)
    counts = np.bincount(rows[:, 0].astype(int), minlength=len(data))
    columns = [*data.mean(axis=(2, 3)).T, counts, *rows[:, 3:7].T, *(rows[:, 5:7] - rows[:, 3:5]).T]
    return np.array([np.quantile(column, QUANTILES) for column in columns])
