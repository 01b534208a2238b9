"""What the channels-last convolutions share."""

from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.channel_sums import sum_channels
from mpicaffe.engines.layout import Layout, flat


class ChannelsLastConvolution(operations.Convolution):
    layout = Layout.CHANNELS_LAST

    def backward_bias(self, dy: ndarray, dbias: ndarray) -> None:
        sum_channels(self.engine, flat(dy), dbias)
