"""The options of a data layer that SSD's augmentation refuses, or has no use for."""

from collections.abc import Sequence
from typing import Any

from mpicaffe.data.augment.options import GEOMETRY, refuse
from mpicaffe.data.resizing import resizes_as_nvcaffe
from mpicaffe.errors import require
from mpicaffe.forks.ssd.augment.sampling import bounded_measures
from mpicaffe.layers.base import Layer


def check_transform(layer: Layer, options: Any) -> None:
    """`options` is a transform_param."""
    refuse(options, GEOMETRY, "SSD's augmentation has its own resizes and crops")
    others = map(options.HasField, ("random_resize_param", "random_aspect_ratio_param"))
    require(
        not (resizes_as_nvcaffe(options) or any(others)),
        "the random resizes of Intel Caffe and NVCaffe cannot be combined with SSD's augmentation",
    )
    require(
        not options.crop_size or {options.crop_h, options.crop_w} <= {0, options.crop_size},
        "give crop_size, or crop_h and crop_w, but not both",
    )
    require(
        len(options.resize_param) < 2, "several resize_param need MobileNet-YOLO's AnnotatedData"
    )
    for step in (*options.resize_param, options.noise_param):
        if step.prob != 1:
            layer.report_ignored(step, ["prob"], "SSD's Caffe resizes and filters every image")
    for resize in options.resize_param:
        scales = [name for name in ("height_scale", "width_scale") if getattr(resize, name)]
        if resize.resize_mode != resize.FIT_SMALL_SIZE or len(scales) < 2:
            layer.report_ignored(resize, scales, "it needs FIT_SMALL_SIZE, and both scales")


def report_unused_constraints(layer: Layer, samplers: Sequence[Any]) -> None:
    for constraint in (sampler.sample_constraint for sampler in samplers):
        measures = bounded_measures(constraint)
        for unused in measures[1:]:
            reason = f"as in SSD's Caffe, the {measures[0]} alone decides"
            layer.report_ignored(constraint, [f"min_{unused}", f"max_{unused}"], reason)
