"""The center loss: ydwen/caffe-face."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(Fork(__name__, "caffe-face", layers={"CenterLoss": Meaning("loss:CenterLoss")}))
