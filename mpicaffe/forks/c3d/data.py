"""C3D's VideoData: evenly spaced frames, from folders of images or from video files."""

import os
from random import Random
from typing import Any

from mpicaffe.data.images import read_image
from mpicaffe.errors import require
from mpicaffe.forks.videocaffe.clips import ClipList, opened_video
from mpicaffe.forks.videocaffe.reader import ClipLayer, Frames


class VideoData(ClipLayer):
    def open_list(self, options: Any) -> ClipList:
        self.require_options("video_data_param", "sampling_rate", "max_sampling_rate")
        if options.show_data:
            self.report_ignored(options, ["show_data"], "no windows are opened")
        if not options.is_color:
            self.report_ignored(options, ["is_color"], "C3D always reads colour")
        unread = "sampling_rate" if options.use_sampling_rate_jitter else "max_sampling_rate"
        self.report_ignored(options, [unread], "use_sampling_rate_jitter chooses the other rate")
        if options.use_multiple_label:
            self.classes = options.num_of_labels if options.HasField("num_of_labels") else 0
            require(self.classes, "use_multiple_label needs num_of_labels")
        else:
            self.report_ignored(options, ["num_of_labels"], "it is for use_multiple_label")
        number = "a first frame"
        if options.use_temporal_jitter:
            number = "a count of frames" if options.use_image else ""
        return ClipList(options.source, options.root_folder, number, self.classes)

    def read_frames(self, index: int, random: Random) -> Frames:
        options = self.param.video_data_param
        path, number = self.source.path(index), self.source.numbers[index]
        count, step = options.new_length, options.sampling_rate
        if options.use_sampling_rate_jitter:
            step = 1 + random.randrange(options.max_sampling_rate)

        def draw_start(length: int) -> int:
            spare = length - count * step
            require(spare >= 0, f"{path}: has {length} frames, but a clip spans {count * step}")
            return random.randrange(spare + 1)

        def name(frame: int) -> str:
            return os.path.join(path, f"{frame:06}.jpg")

        if options.use_image:
            first = 1 + draw_start(number) if options.use_temporal_jitter else number
            if options.use_temporal_jitter and not self.training:
                first = 0 if os.path.exists(name(0)) else 1
            return [read_image(name(first + step * offset)) for offset in range(count)]
        require(not os.path.isdir(path), f"{path}: is a folder, which needs use_image: true")
        with opened_video(path) as video:
            first = draw_start(video.length) if options.use_temporal_jitter else number
            frames = video.read(first, count, step)
        last = first + (count - 1) * step
        require(len(frames) == count, f"{path}: ends before frame {last}, counted from 0")
        return frames
