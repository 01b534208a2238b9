"""DetectionOutput: from a detector's codes and class probabilities to a list of boxes."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from mpicaffe.errors import require
from mpicaffe.forks.ssd.boxes import Coding
from mpicaffe.forks.ssd.head import HeadReader
from mpicaffe.forks.ssd.image_list import BATCH_SIZES
from mpicaffe.forks.ssd.nms import best_first, suppress
from mpicaffe.forks.ssd.result_files import NEEDED, ResultFiles
from mpicaffe.layers.base import Blobs

COLUMNS = 7  # image, label, score, xmin, ymin, xmax, ymax
_GROWTH = 8  # from keep_top_k to the candidates of a first try, and from each try to the next


class DetectionOutput(HeadReader):
    """Its rows are in the order of image, label and falling score. A fourth bottom, the images,
    is only for the fork's window.
    """

    param: Any
    bottoms: ClassVar[tuple[int, float]] = (3, 4)
    tops = (1, 1)
    reads = ("detection_output_param", "transform_param")
    clips = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = options = self.param.detection_output_param
        self.coding = Coding(options.code_type, not options.variance_encoded_in_target)
        require(options.nms_param.nms_threshold >= 0, "nms_threshold must not be negative")
        require(0 < options.nms_param.eta <= 1, "eta must be above 0, and at most 1")
        reason = "it opens no window; mpicaffe predict draws boxes"
        if options.visualize:
            self.report_ignored(options, ["visualize", "visualize_threshold", "save_file"], reason)
        self.report_ignored(self.param, ["transform_param"], reason)
        self.measure_head(bottom)
        self.result_files = self._open_files() if options.HasField("save_output_param") else None

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.measure_head(bottom)
        BATCH_SIZES[self.batch_cursor] = self.batch
        top[0].reshape(1, 1, 1, COLUMNS)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        codes, anchors = self.read_codes(bottom[0]), self.anchors(bottom)
        scores = self.on_host(bottom[1], self.batch, self.prior_count, self.classes)
        variances, candidates = self.read_priors(bottom)[1], self.candidates(bottom)
        found = []
        for image, own in enumerate(scores):
            if candidates is not None:
                own = np.where(candidates[image, :, None], own, np.arange(self.classes) == 0)
            found.append(self._detect(codes[image], own, anchors[image % len(anchors)], variances))
        if self.result_files:
            self.result_files.add(found)
        counts = [len(rows) for rows in found]
        if not any(counts):
            found, counts = [np.full((self.batch, COLUMNS - 1), -1)], [1] * self.batch
        top[0].reshape(1, 1, sum(counts), COLUMNS)
        with self.engine.filling(top[0].values.write()) as rows:
            rows[0, 0, :, 0] = np.repeat(np.arange(self.batch), counts)
            rows[0, 0, :, 1:] = np.concatenate(found)

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return False

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob in bottom:
            blob.grads.clear()

    def _detect(
        self, codes: np.ndarray, scores: np.ndarray, anchors: np.ndarray, variances: np.ndarray
    ) -> np.ndarray:
        """One image's rows, without the first column.

        Whether a box is kept depends only on better ones. So the best are tried first, whatever
        their class, and once keep_top_k are kept the rest need not be sorted or decoded.
        """
        options, nms, limit = self.options, self.options.nms_param, self.options.keep_top_k
        has_threshold = options.HasField("confidence_threshold")
        passes = scores > (options.confidence_threshold if has_threshold else -np.inf)
        if 0 <= options.background_label_id < self.classes:
            passes[:, options.background_label_id] = False
        places = np.flatnonzero(passes)
        values = scores.ravel()[places]
        top_k = nms.top_k if nms.HasField("top_k") else -1
        count = _GROWTH * limit if limit > 0 else len(places)
        while True:
            best = best_first(values, count)
            priors, labels = np.divmod(places[best], self.classes)
            own = codes[priors, labels % self.box_classes]
            boxes = self.coding.decode(own, anchors[priors], variances[priors])
            kept = suppress(boxes, nms.nms_threshold, labels, top_k=top_k, limit=limit, eta=nms.eta)
            if len(kept) == limit or len(best) == len(places):
                break
            count = _GROWTH * len(best)
        kept = kept[np.argsort(labels[kept], kind="stable")]
        boxes = boxes[kept].clip(0, 1) if self.clips else boxes[kept]
        return np.column_stack([labels[kept], values[best[kept]], boxes]).astype(scores.dtype)

    def _open_files(self) -> ResultFiles | None:
        options, saving = self.options, self.options.save_output_param
        if missing := [name for name in NEEDED if not getattr(saving, name)]:
            self.report_ignored(options, ["save_output_param"], f"it has no {missing[0]}")
            return None
        labels = (c for c in range(self.classes) if c != options.background_label_id)
        return ResultFiles(self, saving, labels)
