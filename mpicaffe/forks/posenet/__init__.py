"""PoseNet: alexgkendall/caffe-posenet. Nothing in a net marks it, so it must be asked for."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(Fork(__name__, "PoseNet", layers={"Data": Meaning("data:Data")}))
