"""The images that a list names."""

from mpicaffe.data import label_order
from mpicaffe.data.images import read_image, resize_image
from mpicaffe.data.lists import read_image_list
from mpicaffe.data.source import Record, Source
from mpicaffe.errors import located, require
from mpicaffe.formats import schema


class ImageSource(Source):
    def __init__(self, options: schema.ImageDataParameter) -> None:
        require(
            bool(options.new_height) == bool(options.new_width),
            "give both new_height and new_width, or neither",
        )
        self._options = options
        self._images = read_image_list(options.source, options.root_folder)

    def __len__(self) -> int:
        return len(self._images)

    def read(self, index: int) -> Record:
        options = self._options
        with located(self._images.place(index)):
            image = read_image(self._images.path(index), color=options.is_color)
            height, width = options.new_height, options.new_width
            if options.short_side:
                old = image.shape[:2]
                height, width = (side * options.short_side // min(old) for side in old)
            if height:
                image = resize_image(image, height, width)
        return Record(image.transpose(2, 0, 1), self._images.labels[index])

    def sample_labels(self) -> list[float | None]:
        if not self._images.has_labels:
            return [None]
        labels = self._images.labels
        return [*labels[: min(label_order.SAMPLE, len(labels) - 1)], labels[-1]]

    def describe(self, index: int) -> str:
        return f"{self._images.place(index)}: {self._images.path(index)}"
