"""A training net's forward and backward pass as CUDA graphs, once its shapes have settled.

The layers without bottoms still run as ever. The rest is recorded in pieces that end where the
caller has work to do, such as summing a bucket, so no exchange and no rate is ever frozen.
Under `iter_size`, an iteration's first, middle and last passes differ, and each has a recording.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from mpicaffe.core.parameters import Span
from mpicaffe.core.storage import Storage
from mpicaffe.engines.layout import Format
from mpicaffe.engines.reference.convolution import Convolution as ArrayConvolution
from mpicaffe.errors import UserError
from mpicaffe.layers.dropout import Dropout
from mpicaffe.layers.picking import StochasticPooling
from mpicaffe.log import log
from mpicaffe.net.net import Net

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine

# These ask the same of the device in each iteration, and keep nothing on the host between two.
REPLAYABLE = frozenset(
    """AbsVal Accuracy Axpy BNLL BatchNorm BatchReindex Bias Clip Concat ContrastiveLoss
    Convolution ConvolutionDepthwise Crop Deconvolution DepthwiseConvolution Dropout ELU Eltwise
    Embed EuclideanLoss Exp Flatten HingeLoss Im2col InfogainLoss InnerProduct LRN LSTM LSTMUnit
    Log MVN MultinomialLogisticLoss PReLU Parameter Pooling Power RNN ReLU Reduction Reshape SPP
    Scale ShuffleChannel Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax SoftmaxWithLoss
    Split Swish TanH Threshold Tile""".split()  # noqa: SIM905
)
# One multiplies through CuPy, whose cuBLAS refuses to be recorded; the other's key would be frozen.
_UNRECORDABLE = (ArrayConvolution, StochasticPooling)
_ALIKE_BEFORE_RECORDING = 3  # passes; by then the pools have all the memory they need
_MOST_RECORDINGS = 8  # of a kind; a net whose shapes keep changing is better off without

OnFinal = Callable[[Span], None]
_Kind = tuple[bool, bool]  # of a pass: whether it is its iteration's first, and its last


@dataclass
class _Recording:
    recorder: Any  # owns memory that the graphs use
    buffers: list[Any]  # of the pool, which drops some when a test net's shapes change
    pieces: list[tuple[Any, list[Span]]] = field(default_factory=list)  # and what each finishes
    loss: Any = 0
    formats: list[tuple[Storage, tuple[Format, ...]]] = field(default_factory=list)  # afterwards


class Replay:
    def __init__(self, net: Net, pauses_after: Callable[[Span], bool]) -> None:
        self._net, self._pauses_after = net, pauses_after
        self._engine = cast("CudaEngine", net.context.engine)
        self._sources = [step for step in net.steps if not step.head.bottom]
        self._rest = [step for step in net.steps if step.head.bottom]
        self._inputs = [blob.values for step in self._sources for blob in step.head.top]
        self._dropouts = [node for node in net.nodes if type(node.layer) is Dropout]
        self._recordings: dict[_Kind, _Recording] = {}
        self._recorded: Counter[_Kind] = Counter()
        self._has_failed = False
        self._circumstances: list[Hashable] = []
        self._alike: Counter[_Kind] = Counter()
        self._forwards = net.forwards

    @staticmethod
    def obstacle(net: Net) -> str | None:
        """Why a net cannot be replayed, if that is plain from the start."""
        if net.context.keep_blobs:
            return "a script may read any blob"
        for node in net.nodes:
            recorded = node.bottom or node.layer.needs_backward
            listed = node.layer.is_built_in and node.layer.param.type in REPLAYABLE
            if recorded and (not listed or isinstance(node.layer.op, _UNRECORDABLE)):
                return f'of the layer "{node.name}" ({node.layer.param.type})'
        return None

    @property
    def is_recorded(self) -> bool:
        return bool(self._recordings)

    def run(self, on_final: OnFinal | None, *, first: bool = True) -> Any:
        """Forward and backward. Returns the loss, still on the device.

        An iteration's `first` pass finds the gradients cleared, and only its last has `on_final`.
        """
        net, kind = self._net, (first, on_final is not None)
        losses = net.run_steps(self._sources)
        for storage in self._inputs:
            if storage.is_mirrored:
                storage.modify()
        self._watch_for_change()
        for node in self._dropouts:
            cast(Dropout, node.layer).choose_mask(node.top[0])
        if self._is_ready_to_record(kind):
            self._record(kind)
        if kind in self._recordings:
            loss = self._play(self._recordings[kind], on_final)
        else:
            visits = self._engine.host_visits
            loss = sum(net.run_steps(self._rest), 0.0)
            net.end_forward()
            net.backward(on_final)
            self._alike[kind] = self._alike[kind] + 1 if self._engine.host_visits == visits else 0
        self._forwards = net.forwards
        return sum(losses, loss)

    def _is_ready_to_record(self, kind: _Kind) -> bool:
        wanted = kind not in self._recordings and self._recorded[kind] < _MOST_RECORDINGS
        return wanted and not self._has_failed and self._alike[kind] >= _ALIKE_BEFORE_RECORDING

    def _watch_for_change(self) -> None:
        circumstances = [storage.placement for storage in self._inputs]
        disturbed = self._net.forwards != self._forwards or self._net.is_mirrored
        if disturbed or circumstances != self._circumstances:
            self._recordings.clear()
            self._alike.clear()
        self._circumstances = circumstances

    def _play(self, recording: _Recording, on_final: OnFinal | None) -> Any:
        for storage, formats in recording.formats:
            storage.formats = formats
        with self._net.context.trace.span("replay", "forward and backward"):
            for graph, spans in recording.pieces:
                graph.launch()
                for span in spans:
                    assert on_final is not None
                    on_final(span)
        self._net.count_forward()
        return recording.loss

    def _record(self, kind: _Kind) -> None:
        """Nothing runs meanwhile, so after a failure the pass can start afresh."""
        net = self._net
        recording = _Recording(self._engine.recorder(), list(net._pool.buffers.values()))
        self._recorded[kind] += 1
        lasting = [*self._inputs, *(parameter.blob.grads for parameter in net.space.parameters)]
        before = [storage.formats for storage in lasting]
        try:
            self._capture(recording, last=kind[1])
        except (RuntimeError, UserError, MemoryError) as error:
            recording.recorder.abandon()
            log.warning("Going on without a CUDA graph, which cannot be recorded: %s", error)
            self._has_failed = True
            for step in net.steps:
                for storage in (*step.after_forward, *step.after_backward):
                    storage.release()
            for storage, formats in zip(lasting, before, strict=True):
                storage.formats = formats
            return
        seen = [*lasting, *(blob.values for blob in net.outputs.values())]
        recording.formats = [(storage, storage.formats) for storage in seen]
        log.info("Replaying forward and backward as %d CUDA graph(s)", len(recording.pieces))
        self._recordings[kind] = recording

    def _capture(self, recording: _Recording, *, last: bool) -> None:
        net, recorder = self._net, recording.recorder
        finished: list[Span] = []
        final = next(reversed(net.space.spans.values()), None)

        def note(span: Span) -> None:
            finished.append(span)
            if span is not final and self._pauses_after(span):
                recording.pieces.append((recorder.stop(), finished.copy()))
                finished.clear()
                recorder.start()

        recorder.start()
        recording.loss = sum(net.run_steps(self._rest), 0.0)
        net.backward(note if last else None)
        recording.pieces.append((recorder.stop(), finished))
