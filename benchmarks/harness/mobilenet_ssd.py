"""MobileNet-SSD's training net for VOC: 300x300 images, 20 classes, and SSD's augmentation."""

from collections.abc import Iterator

CLASSES = 21  # with the background
# The channels and the stride of each depthwise-separable block.
_BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5]
_BLOCKS += [(1024, 2), (1024, 1)]
_EXTRAS = [512, 256, 256, 128]  # the channels of the blocks after those, each of stride 2
# The maps that predict boxes, and the sizes of their priors.
_HEADS = {
    "conv11": (60,),
    "conv13": (105, 150),
    "conv14_2": (150, 195),
    "conv15_2": (195, 240),
    "conv16_2": (240, 285),
    "conv17_2": (285, 300),
}
_AUGMENTATION = """
  mirror: true mean_value: [127.5, 127.5, 127.5] scale: 0.007843
  distort_param {
    brightness_prob: 0.5 brightness_delta: 32 hue_prob: 0.5 hue_delta: 18
    contrast_prob: 0.5 contrast_lower: 0.5 contrast_upper: 1.5
    saturation_prob: 0.5 saturation_lower: 0.5 saturation_upper: 1.5
  }
  expand_param { prob: 0.5 max_expand_ratio: 4 }
  emit_constraint { emit_type: CENTER }
  resize_param { height: 300 width: 300 interp_mode: [LINEAR, AREA, NEAREST, CUBIC, LANCZOS4] }
"""
_LOSS = f"""
  propagate_down: [true, true, false, false] loss_param {{ normalization: VALID }}
  multibox_loss_param {{ num_classes: {CLASSES} code_type: CENTER_SIZE mining_type: MAX_NEGATIVE }}
"""


def definition(database: str, batch_size: int) -> str:
    return "\n".join([_data(database, batch_size), *_backbone(), *_heads()])


def _layer(name: str, kind: str, bottoms: list[str], options: str = "", top: str = "") -> str:
    ends = "".join(f'bottom: "{bottom}" ' for bottom in bottoms) + f'top: "{top or name}"'
    return f'layer {{ name: "{name}" type: "{kind}" {ends} {options} }}'


def _data(database: str, batch_size: int) -> str:
    """The published max_scale is 1. Beyond 0.7, rounding can make a crop wider than its image,
    and then SSD's Caffe aborts.
    """
    bounds = [f"min_jaccard_overlap: 0.{tenths}" for tenths in range(1, 10, 2)]
    samplers = "".join(
        f"batch_sampler {{ max_sample: 1 max_trials: 50 sample_constraint {{ {bound} }}\n"
        "  sampler { min_scale: 0.3 max_scale: 0.7 min_aspect_ratio: 0.5 max_aspect_ratio: 2 } }\n"
        for bound in [*bounds, "max_jaccard_overlap: 1"]
    )
    options = f"""top: "label" transform_param {{ {_AUGMENTATION} }}
      data_param {{ source: "{database}" backend: LMDB batch_size: {batch_size} }}
      annotated_data_param {{ batch_sampler {{ max_sample: 1 max_trials: 1 }} {samplers} }}"""
    return _layer("data", "AnnotatedData", [], options)


def _convolution(name: str, bottom: str, channels: int, size: int, options: str = "") -> str:
    shape = f"num_output: {channels} kernel_size: {size} pad: {size // 2} {options}"
    options = f'convolution_param {{ {shape} weight_filler {{ type: "msra" }} }}'
    return _layer(name, "Convolution", [bottom], options)


def _unit(
    name: str, bottom: str, channels: int, size: int, stride: int = 1, group: int = 1
) -> Iterator[str]:
    options = f"stride: {stride} group: {group} bias_term: false"
    yield _convolution(name, bottom, channels, size, options)
    yield _layer(f"{name}/bn", "BatchNorm", [name], "param { lr_mult: 0 } " * 3, name)
    yield _layer(f"{name}/scale", "Scale", [name], "scale_param { bias_term: true }", name)
    yield _layer(f"{name}/relu", "ReLU", [name], "", name)


def _backbone() -> Iterator[str]:
    last, width = "conv0", 32
    yield from _unit(last, "data", width, 3, stride=2)
    for number, (channels, stride) in enumerate(_BLOCKS, 1):
        yield from _unit(f"conv{number}/dw", last, width, 3, stride, group=width)
        last, width = f"conv{number}", channels
        yield from _unit(last, f"{last}/dw", channels, 1)
    for number, channels in enumerate(_EXTRAS, len(_BLOCKS) + 1):
        yield from _unit(f"conv{number}_1", last, channels // 2, 1)
        last = f"conv{number}_2"
        yield from _unit(last, f"conv{number}_1", channels, 3, stride=2)


def _heads() -> Iterator[str]:
    for source, (least, *most) in _HEADS.items():
        ratios, priors = ([2, 3], 6) if most else ([2], 3)
        for part, each in (("loc", 4), ("conf", CLASSES)):
            name, order = f"{source}_mbox_{part}", "permute_param { order: [0, 2, 3, 1] }"
            yield _convolution(name, source, priors * each, 1)
            yield _layer(f"{name}_perm", "Permute", [name], order)
            yield _layer(f"{name}_flat", "Flatten", [f"{name}_perm"])
        sizes = f"min_size: {least}" + "".join(f" max_size: {size}" for size in most)
        options = f"{sizes} aspect_ratio: {ratios} variance: [0.1, 0.1, 0.2, 0.2]"
        options = f"prior_box_param {{ {options} }}"
        yield _layer(f"{source}_mbox_priorbox", "PriorBox", [source, "data"], options)
    parts = {"mbox_loc": ("_flat", 1), "mbox_conf": ("_flat", 1), "mbox_priorbox": ("", 2)}
    for name, (suffix, axis) in parts.items():
        bottoms = [f"{source}_{name}{suffix}" for source in _HEADS]
        yield _layer(name, "Concat", bottoms, f"concat_param {{ axis: {axis} }}")
    yield _layer("mbox_loss", "MultiBoxLoss", [*parts, "label"], _LOSS)
