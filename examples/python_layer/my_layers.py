"""Two Python layers. The real Caffe runs them too."""

import caffe
import numpy as np


class LearnedLeak(caffe.Layer):
    """x above zero, and slope * x below. `param_str` is the slope to start from."""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = float(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.gain = np.where(bottom[0].data > 0, 1, self.blobs[0].data)
        top[0].data[...] = self.gain * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += (top[0].diff * np.minimum(bottom[0].data, 0)).sum()
        if propagate_down[0]:
            bottom[0].diff[...] = self.gain * top[0].diff


class FocalLoss(caffe.Layer):
    """The mean of -(1 - p)^2 log p, where p is the softmax probability of the label."""

    def setup(self, bottom, top):
        if len(bottom) != 2:
            raise ValueError("FocalLoss takes scores and labels")

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        scores, labels = bottom[0].data, bottom[1].data.astype(int)
        shifted = scores - scores.max(axis=1, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        self.softmax, self.is_label = np.exp(logs), np.eye(scores.shape[1], dtype=bool)[labels]
        self.log_p = logs[self.is_label]
        top[0].data[0] = np.mean(-((1 - np.exp(self.log_p)) ** 2) * self.log_p)

    def backward(self, top, propagate_down, bottom):
        p = np.exp(self.log_p)
        focus = (1 - p) ** 2 - 2 * p * (1 - p) * self.log_p
        weight = top[0].diff[0] / bottom[0].num
        bottom[0].diff[...] = weight * focus[:, None] * (self.softmax - self.is_label)
