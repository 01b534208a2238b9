"""A training net's forward and backward pass as CUDA graphs, once its shapes have settled.

The layers without bottoms still run as ever. The rest is recorded in pieces that end where the
caller has work to do, such as summing a bucket, so no exchange and no rate is ever frozen.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from mpicaffe.core.parameters import Span
from mpicaffe.core.storage import Storage
from mpicaffe.engines.layout import Layout
from mpicaffe.engines.reference.convolution import Convolution as ArrayConvolution
from mpicaffe.errors import UserError
from mpicaffe.layers.dropout import Dropout
from mpicaffe.log import log
from mpicaffe.net.net import Net

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine

# These ask the same of the device in each iteration, and keep nothing on the host between two.
REPLAYABLE = frozenset(
    """AbsVal Accuracy Axpy BNLL BatchNorm Bias Clip Concat ContrastiveLoss Convolution
    ConvolutionDepthwise Crop Deconvolution DepthwiseConvolution Dropout ELU Eltwise EuclideanLoss
    Exp Flatten HingeLoss InnerProduct LRN Log MVN PReLU Parameter Pooling Power ReLU Reduction
    Reshape SPP Scale Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax SoftmaxWithLoss Split
    Swish TanH Threshold Tile""".split()  # noqa: SIM905
)
_ALIKE_BEFORE_RECORDING = 3  # iterations; by then the pools have all the memory they need
_MOST_RECORDINGS = 8  # a net whose shapes keep changing is better off without

OnFinal = Callable[[Span], None]


@dataclass
class _Recording:
    recorder: Any  # owns memory that the graphs use
    pieces: list[tuple[Any, list[Span]]] = field(default_factory=list)  # and what each finishes
    loss: Any = 0
    layouts: list[tuple[Storage, tuple[Layout, ...]]] = field(default_factory=list)  # afterwards


class Replay:
    def __init__(self, net: Net, pauses_after: Callable[[Span], bool]) -> None:
        self._net, self._pauses_after = net, pauses_after
        self._engine = cast("CudaEngine", net.context.engine)
        self._sources = [step for step in net.steps if not step.head.bottom]
        self._rest = [step for step in net.steps if step.head.bottom]
        self._inputs = [blob.values for step in self._sources for blob in step.head.top]
        self._dropouts = [node for node in net.nodes if type(node.layer) is Dropout]
        self._recording: _Recording | None = None
        self._recordings_left = _MOST_RECORDINGS
        self._circumstances: list[Hashable] = []
        self._alike = 0
        self._forwards = net.forwards

    @staticmethod
    def obstacle(net: Net) -> str | None:
        """Why a net cannot be replayed, if that is plain from the start."""
        if net.context.keep_blobs:
            return "a script may read any blob"
        for node in net.nodes:
            recorded = node.bottom or node.layer.needs_backward
            listed = node.layer.is_built_in and node.layer.param.type in REPLAYABLE
            # That one multiplies through CuPy, whose cuBLAS refuses to be recorded.
            if recorded and (not listed or isinstance(node.layer.op, ArrayConvolution)):
                return f'of the layer "{node.name}" ({node.layer.param.type})'
        return None

    @property
    def is_recorded(self) -> bool:
        return self._recording is not None

    def run(self, on_final: OnFinal) -> Any:
        """Forward, then backward into cleared gradients. Returns the loss, still on the device."""
        net = self._net
        losses = net.run_steps(self._sources)
        for storage in self._inputs:
            if storage.is_mirrored:
                storage.modify()
        self._watch_for_change()
        for node in self._dropouts:
            cast(Dropout, node.layer).choose_mask(node.top[0])
        if not self._recording and self._recordings_left and self._alike >= _ALIKE_BEFORE_RECORDING:
            self._recording = self._record()
        if self._recording:
            loss = self._play(self._recording, on_final)
        else:
            visits = self._engine.host_visits
            loss = sum(net.run_steps(self._rest), 0.0)
            net.end_forward()
            net.backward(on_final)
            self._alike = self._alike + 1 if self._engine.host_visits == visits else 0
        self._forwards = net.forwards
        return sum(losses, loss)

    def _watch_for_change(self) -> None:
        circumstances = [storage.whereabouts for storage in self._inputs]
        disturbed = self._net.forwards != self._forwards or self._net.is_mirrored
        if disturbed or circumstances != self._circumstances:
            self._recording, self._alike = None, 0
        self._circumstances = circumstances

    def _play(self, recording: _Recording, on_final: OnFinal) -> Any:
        for storage, layouts in recording.layouts:
            storage.layouts = layouts
        with self._net.context.trace.span("replay", "forward and backward"):
            for graph, spans in recording.pieces:
                graph.launch()
                for span in spans:
                    on_final(span)
        self._net.count_forward()
        return recording.loss

    def _record(self) -> _Recording | None:
        """Nothing runs meanwhile, so after a failure the iteration can start afresh."""
        net, recording = self._net, _Recording(self._engine.recorder())
        self._recordings_left -= 1
        before = [storage.layouts for storage in self._inputs]
        try:
            self._capture(recording)
        except (RuntimeError, UserError, MemoryError) as error:
            recording.recorder.abandon()
            log.warning("Going on without a CUDA graph, which cannot be recorded: %s", error)
            self._recordings_left = 0
            for step in net.steps:
                for storage in (*step.after_forward, *step.after_backward):
                    storage.release()
            for storage, layouts in zip(self._inputs, before, strict=True):
                storage.layouts = layouts
            net.space.clear_gradients()
            return None
        seen = [
            *self._inputs,
            *(blob.values for blob in net.outputs.values()),
            *(parameter.blob.grads for parameter in net.space.parameters),
        ]
        recording.layouts = [(storage, storage.layouts) for storage in seen]
        log.info("Replaying forward and backward as %d CUDA graph(s)", len(recording.pieces))
        return recording

    def _capture(self, recording: _Recording) -> None:
        net, recorder = self._net, recording.recorder
        finished: list[Span] = []
        last = next(reversed(net.space.spans.values()), None)

        def note(span: Span) -> None:
            finished.append(span)
            if span is not last and self._pauses_after(span):
                recording.pieces.append((recorder.stop(), finished.copy()))
                finished.clear()
                recorder.start()

        recorder.start()
        recording.loss = sum(net.run_steps(self._rest), 0.0)
        net.backward(note)
        recording.pieces.append((recorder.stop(), finished))
