"""video-caffe's VideoData: consecutive frames, from a folder of images or from a video file."""

import os
from random import Random
from typing import Any

from mpicaffe.data.images import opencv, read_image
from mpicaffe.errors import require
from mpicaffe.forks.videocaffe.clips import ClipList, opened_video
from mpicaffe.forks.videocaffe.reader import ClipLayer, Frames


class VideoData(ClipLayer):
    def open_list(self, options: Any) -> ClipList:
        return ClipList(options.source, options.root_folder, "a first frame")

    def read_frames(self, index: int, random: Random) -> Frames:
        options = self.param.video_data_param
        path, first = self.source.path(index), self.source.numbers[index]
        numbers = range(first, first + options.new_length)
        require(os.path.exists(path), f"{path}: there is no such video or folder")
        if os.path.isdir(path):
            names = (os.path.join(path, f"image_{number:04}.jpg") for number in numbers)
            return [read_image(name, color=options.is_color) for name in names]
        with opened_video(path) as video:
            # The fork starts one frame early, and lets a clip run one frame past the end.
            frames = video.read(max(first - 2, 0), len(numbers))
        require(
            frames and numbers[-1] <= video.length + 1,
            f"{path}: has {video.length} frames, but frames {first} to {numbers[-1]} are needed",
        )
        if not options.is_color:
            cv2 = opencv()
            frames = [cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)[..., None] for frame in frames]
        return frames + frames[-1:] * (len(numbers) - len(frames))
