"""SphereFace: tools/caffe-sphereface in wy1iu/sphereface."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(
    Fork(
        __name__, "SphereFace", layers={"MarginInnerProduct": Meaning("margin:MarginInnerProduct")}
    )
)
