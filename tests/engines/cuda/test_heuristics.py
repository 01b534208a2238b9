"""What the real cuDNN would choose on an H100. It can plan for a GPU from a description alone."""

import pytest

from mpicaffe.engines import GPU_PRECISIONS
from mpicaffe.engines.cuda.cudnn import Attribute, Cudnn, Descriptor, Kind, Type
from mpicaffe.engines.cuda.cudnn_plans import Note, Offer, Pass, Session
from mpicaffe.engines.operations import ConvolutionSpec
from tests.support.marks import needs_nvidia_libraries

pytestmark = needs_nvidia_libraries
DEVICEPROP_DESCRIPTOR, DEVICEPROP_JSON_REPRESENTATION, TYPE_CHAR = 38, 2702, 24
DEVICE_ATTRIBUTES = {Kind.ENGINEHEUR: 204, Kind.EXECUTION_PLAN: 407}  # CUDNN_ATTR_*_DEVICEPROP
LAST_RESORT = 0  # the engine that takes any convolution
H100 = """{
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0,
  "pciDeviceId": 9008, "isTccDriver": 0, "supportCoopLaunch": 1, "warpSize": 32,
  "multiProcessorCount": 132, "smCountOrigin": 0, "smClockRateKHz": 1980000,
  "maxCtasPerSM": 32, "maxThreadsPerSM": 2048, "maxRegistersPerSM": 65536,
  "maxThreadsPerBlock": 1024, "regsPerBlock": 65536,
  "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "oversizedSharedMemoryPerBlock": 0,
  "totalGlobalMem": 85000000000, "l2CacheSize": 52428800,
  "memClockRateKHz": 2619000, "memoryBusWidth": 5120
}"""


class SessionWithoutDevice(Session):
    def __init__(self, precision):
        self.precision, self.library, self.handle = precision, Cudnn(), None
        self._device = Descriptor(self.library, DEVICEPROP_DESCRIPTOR)
        text, pointer = H100.encode(), self._device.pointer
        setting = DEVICEPROP_JSON_REPRESENTATION, TYPE_CHAR, len(text), text
        self.library.call("BackendSetAttribute", pointer, *setting)
        self.library.call("BackendFinalize", pointer)

    def make(self, kind, **attributes):
        given = {Attribute[k]: v for k, v in attributes.items() if not k.endswith("HANDLE")}
        if kind in DEVICE_ATTRIBUTES:
            given[DEVICE_ATTRIBUTES[kind]] = Type.BACKEND_DESCRIPTOR, self._device
        return Descriptor(self.library, kind, given)


def convolution(shape, outputs, kernel, stride=1, pad=0, dilation=1, groups=1):
    window = ((each,) * (len(shape) - 2) for each in (kernel, stride, pad, dilation))
    return ConvolutionSpec(shape, outputs, groups, *window, bias=False)


DENSE = {
    "ResNet's padded stem": convolution((256, 8, 224, 224), 64, 7, stride=2, pad=3),
    "ResNet's shortcut": convolution((256, 256, 56, 56), 512, 1, stride=2),
    "VGG": convolution((64, 64, 224, 224), 64, 3, pad=1),
    "DeepLab": convolution((8, 512, 41, 41), 1024, 3, pad=12, dilation=12),
    "C3D": convolution((30, 64, 16, 56, 56), 128, 3, pad=1),
    "one axis": convolution((64, 32, 1000), 64, 5, pad=2),
}
OTHERS = {
    "depthwise": convolution((256, 144, 56, 56), 144, 3, stride=2, pad=1, groups=144),
    "ResNeXt": convolution((256, 128, 56, 56), 128, 3, pad=1, groups=32),
    "FCN's upsampling": convolution((1, 21, 544, 416), 21, 64, stride=32),
    "odd sizes": convolution((2, 5, 7, 6), 7, 3, stride=2, pad=1),
}


def first_offers(spec, precision):
    session = SessionWithoutDevice(precision)
    return [next(filter(Offer.build, session.offers(spec, each)), None) for each in Pass]


@pytest.mark.parametrize("precision", GPU_PRECISIONS)
@pytest.mark.parametrize("name", DENSE | OTHERS)
def test_every_pass_has_an_engine(name, precision):
    for offer in first_offers((DENSE | OTHERS)[name], precision):
        assert offer and offer.name.startswith(f"eng{offer.number}")


@pytest.mark.parametrize("precision", ["tf32", "bfloat16", "float16"])
@pytest.mark.parametrize("name", DENSE)
def test_dense_convolutions_get_tensor_cores(name, precision):
    assert all(Note.TENSOR_CORE in offer.notes for offer in first_offers(DENSE[name], precision))


@pytest.mark.parametrize("name", DENSE)
def test_float32_is_not_left_to_the_last_resort(name):
    assert LAST_RESORT not in [offer.number for offer in first_offers(DENSE[name], "float32")]
