"""Measures a build's error against float on the validation samples."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from knapper.compiler.quantize.search.float_results import FloatResults, Key
from knapper.compiler.quantize.search.holdout import Holdout
from knapper.compiler.quantize.splitting import Piece, rejoined
from knapper.core.state import Loop, Run
from knapper.device.layers import Layer, Output, Program, Tensor
from knapper.device.layers.heads import Head, holds_probabilities
from knapper.device.layers.host import Host, SplitBatch
from knapper.device.layers.movement import Reshape
from knapper.device.layers.reduction import Softmax
from knapper.graph.values import name_of
from knapper.runtime.simulation import Simulation
from knapper.tasks.data.dataset import Sample, spread
from knapper.tasks.judges import Agreement, Judge

_FAINT = 0.02  # probabilities smaller than this say only that nothing is there
_LEAST_GAIN = 0.02  # of the noise power
_LEAST_GAIN_ON_ONE = 0.5  # sample
_MOST_SURVEYED = 64


@dataclass(frozen=True)
class Score:
    noise: np.ndarray  # per sample and part of an output, as a share of that part's power
    agreement: Agreement | None = None

    @property
    def mean(self) -> float:
        return float(self.noise.mean())

    def beats(self, other: "Score", clips: bool = False) -> bool:
        """Whether it is better by more than the standard error over the samples.

        A build that `clips` more must lead by more when the samples are few, since an input that
        it would clip is then unlikely to be among them.
        """
        if not math.isfinite(self.mean + other.mean):
            return self.mean < other.mean
        before, after = (each.noise.mean(axis=1) + 1e-12 for each in (other, self))
        gains = np.log(before / after)
        standard_error = gains.std() / math.sqrt(max(len(gains) - 1, 1))
        least = max(_LEAST_GAIN, clips * _LEAST_GAIN_ON_ONE / len(gains) ** 2)
        return bool(gains.mean() > standard_error) and self.mean < (1 - least) * other.mean


@dataclass
class _Endpoint:
    tensor: Tensor  # of the float program
    port: str | None  # if it is an output of the model
    truth: str  # the float graph's value
    index: tuple[slice, ...] = ()
    centred: tuple[int, ...] = ()  # a softmax ignores a shift along these axes
    output: int | None = None  # the source's that it stands for, unless it feeds a selection
    is_in_order: bool = True  # its values lie as that output's do


class Validator:
    """It compares the model's outputs, with two exceptions: for a final softmax it takes the
    logits, and for a selection such as NMS its inputs. After those, error is not a smooth measure.

    A model with state runs in a loop, and each stretch of steps counts as one sample.
    """

    def __init__(
        self,
        program: Program,
        graph: ir.Model,
        pieces: Sequence[Piece],
        judge: Judge | None = None,
        as_the_task_sees: bool = True,
    ) -> None:
        """`as_the_task_sees` leaves out of the noise what the judge ignores, such as padding."""
        self._pieces = pieces
        self._outputs = [name_of(value) for value in graph.graph.outputs]
        self._endpoints = _endpoints(program, self._outputs, pieces)
        self.tensors = [endpoint.tensor for endpoint in self._endpoints]
        state = [port.tensor for port, _ in program.state_pairs()]
        self.has_state = bool(state)
        self.layers = _needed(program.layers, self.tensors + state)
        # Nothing can be bought for the layers behind a selection, so their error must not count.
        measured = set(self.layers)
        behind = any(each.has_weights and each not in measured for each in program.layers)
        self.judge = None if self.has_state or behind else judge
        self._viewer = self.judge if as_the_task_sees else None
        truths = [endpoint.truth for endpoint in self._endpoints]
        names = list(dict.fromkeys(truths + (self._outputs if self.judge else [])))
        self.float_results = FloatResults(graph, names)
        producers = program.producers()
        heads = [Head(tensor, producers) for tensor in self.tensors]
        self._runs = [_runs_of(head.labels()) if len(head.parts) > 1 else None for head in heads]
        self._parts = [len(head.parts) for head in heads]
        self._faint = np.array([holds_probabilities(p, producers) for h in heads for p in h.parts])
        self.samples: list[Sample] = []
        self.stretches: list[range] = []  # of the samples; one each, unless there is state
        self._truth: list[list[np.ndarray]] = []
        self._float_outputs: list[list[np.ndarray]] = []  # for the judge
        self._weights = np.zeros(0)
        # For each part that is scored: whether the judge answers for it, and the share of its
        # power that varies between samples.
        self.judged, self.variation = np.zeros(0, bool), np.zeros(0)

    def prepare(self, holdout: Holdout) -> bool:
        """Runs the float model. Returns False if there is nothing to measure."""
        if not self._endpoints or not holdout.validation:
            return False
        self.samples = holdout.validation
        ends = itertools.accumulate(holdout.lengths or [1] * len(self.samples), initial=0)
        self.stretches = [range(start, end) for start, end in itertools.pairwise(ends)]
        self._run_in_float(holdout)
        power = np.mean([self._squares(arrays) for arrays in self._truth], axis=0)
        sizes = self._sums([np.ones_like(array) for array in self._truth[0]])
        power = np.maximum(power, sizes * self._faint * _FAINT**2)
        self._informative = np.isfinite(power) & (power > 0)
        self._weights = 1 / power[self._informative]
        self.variation = self._varying_power()[self._informative] * self._weights
        judged = [self._is_judged(endpoint) for endpoint in self._endpoints]
        self.judged = np.repeat(judged, self._parts)[self._informative]
        return bool(self._informative.any())

    def _run_in_float(self, holdout: Holdout) -> None:
        known = self.float_results

        def run(key: Key) -> tuple[list[np.ndarray], list[np.ndarray]]:
            is_held_out, number = key
            if (found := known.get(key)) is None:
                sample = self.samples[number] if is_held_out else holdout.dataset[number]
                found = known.compute(key, holdout.normalized(sample))
            ends = [np.asarray(found[each.truth])[each.index] for each in self._endpoints]
            outputs = [found[name] for name in self._outputs] if self.judge else []
            return ends, self._for_the_judge(outputs, ends)

        for number, sample in enumerate(self.samples):
            ends, outputs = run((True, number))
            self._truth.append(self.viewed(ends, sample))
            self._float_outputs.append(outputs)
        if self.judge:
            further = (run((False, index))[1] for index in self.surveyed(holdout))
            self.judge.survey(itertools.chain(self._float_outputs, further))
        known.close()

    def surveyed(self, holdout: Holdout) -> list[int]:
        """The fitting samples whose float results the judge may ask for."""
        return spread(holdout.fitting, _MOST_SURVEYED) if self.judge else []

    def richest_first(self, numbers: Sequence[int]) -> list[int]:
        """These samples, by how much the judge's gauge has to lose in each."""

        def richness(number: int) -> float:
            outputs = self._float_outputs
            return self.judge.gauge(outputs[number])(outputs[number - 1]) if self.judge else 0

        return sorted(numbers, key=richness, reverse=True)

    def _varying_power(self) -> np.ndarray:
        """One sample shows none, and then all of the power is taken to vary."""
        means = [np.mean(each, axis=0) for each in zip(*self._truth, strict=True)]
        if len(self._truth) == 1:
            return self._squares(means)
        with np.errstate(invalid="ignore"):
            offsets = ([a - b for a, b in zip(each, means, strict=True)] for each in self._truth)
            return np.sum(list(map(self._squares, offsets)), axis=0) / (len(self._truth) - 1)

    def _is_judged(self, endpoint: _Endpoint) -> bool:
        if self.judge is None:
            return False
        if endpoint.output is None:
            return len(self.judge.outputs) == len(self._outputs)
        return endpoint.output in self.judge.outputs

    def viewed(self, ends: Sequence[np.ndarray], sample: Sample) -> list[np.ndarray]:
        """The compared tensors, without what the task ignores."""
        return [
            self._viewer.view(array, sample)
            if self._viewer and each.port and self._is_judged(each)
            else array
            for array, each in zip(ends, self._endpoints, strict=True)
        ]

    def _for_the_judge(
        self, outputs: list[np.ndarray], ends: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        for array, each in zip(ends, self._endpoints, strict=True):
            wanted = self.judge and self.judge.takes_logits
            if wanted and each.centred and each.is_in_order and each.output is not None:
                outputs[each.output] = array.reshape(outputs[each.output].shape)
        return outputs

    def measured_part(self, stored: Program, with_outputs: bool = False) -> Program:
        """A build up to the tensors that are compared. It shares the build's layers."""
        named = {tensor.name: tensor for layer in stored.layers for tensor in layer.outputs}
        ports = {port.name: port.tensor for port in stored.outputs}
        ends = [ports[s.port] if s.port else named[s.tensor.name] for s in self._endpoints]
        outputs = [Output(f"end {number}", tensor) for number, tensor in enumerate(ends)]
        outputs += [port for port, _ in stored.state_pairs()]
        outputs += stored.outputs if with_outputs else []
        layers = _needed(stored.layers, [port.tensor for port in outputs])
        return replace(stored, outputs=outputs, layers=layers)

    def score(self, stored: Program) -> Score:
        if self.judge:
            return self._judged_score(stored, self.judge)
        simulation = Simulation(self.measured_part(stored))
        noises = [
            self.mean_noise(
                self.results(simulation.program, simulation.run, each),
                self._truth[each.start : each.stop],
            )
            for each in self.stretches
        ]
        return Score(np.array(noises))

    def _judged_score(self, stored: Program, judge: Judge) -> Score:
        simulation, noises = Simulation(self.measured_part(stored, with_outputs=True)), []

        def case(number: int) -> tuple[list[np.ndarray], list[np.ndarray], Sample]:
            ends, outputs = self.parted(simulation.run(sample := self.samples[number]))
            noises.append(self.noise(self.viewed(ends, sample), self._truth[number]))
            return self._float_outputs[number], self._for_the_judge(outputs, ends), sample

        agreement = judge.agreement(map(case, range(len(self.samples))))
        return Score(np.array(noises), agreement)

    def parted(self, results: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """A measured part's compared tensors, and the source's outputs if it has them."""
        ends, rest = results[: len(self._endpoints)], results[len(self._endpoints) :]
        return ends, rejoined(self._pieces, rest) if rest else []

    def results(self, part: Program, run: Run, stretch: range) -> list[list[np.ndarray]]:
        """What is compared, at each step. `run` runs a measured part."""
        loop, specs = Loop([port.name for port in part.outputs]), [p.spec for p in part.inputs]
        steps = loop.through(self.samples[stretch.start : stretch.stop], specs, run)
        return [outputs[: len(self._endpoints)] for outputs in steps]

    def mean_noise(
        self, found: Sequence[Sequence[np.ndarray]], expected: Sequence[Sequence[np.ndarray]]
    ) -> np.ndarray:
        return np.mean([self.noise(*pair) for pair in zip(found, expected, strict=True)], axis=0)

    def noise(self, found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            squares = self._squares([a - b for a, b in zip(found, expected, strict=True)])
        return (
            np.nan_to_num(squares[self._informative], nan=math.inf, posinf=math.inf) * self._weights
        )

    def _squares(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return self._sums(
                [
                    np.square(
                        array - array.mean(endpoint.centred, keepdims=True)
                        if endpoint.centred
                        else array
                    )
                    for array, endpoint in zip(arrays, self._endpoints, strict=True)
                ]
            )

    def _sums(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(
            [
                np.bincount(runs[1], np.add.reduceat(array.ravel(), runs[0]), count)
                if runs
                else [array.sum()]
                for array, runs, count in zip(arrays, self._runs, self._parts, strict=True)
            ],
            dtype=np.float64,
        )


def _runs_of(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of equal labels starts, and its label."""
    starts = np.flatnonzero(np.diff(labels.ravel(), prepend=-1))
    return starts, labels.ravel()[starts]


def _endpoints(program: Program, outputs: list[str], pieces: Sequence[Piece]) -> list[_Endpoint]:
    rounded: set[Tensor] = set()  # whatever depends on a device layer
    beyond: set[Tensor] = set()
    endpoints: dict[Tensor, _Endpoint] = {}
    for layer in program.layers:
        depends = not rounded.isdisjoint(layer.inputs)
        if (
            (_is_discontinuous(layer) and depends)
            or isinstance(layer, SplitBatch)
            or not beyond.isdisjoint(layer.inputs)
        ):
            beyond.update(layer.outputs)
            for tensor in layer.inputs:
                if tensor in rounded and tensor not in beyond:
                    endpoints[tensor] = _Endpoint(tensor, None, tensor.name)
        if depends or layer.device == "npu":
            rounded.update(layer.outputs)
    producers = program.producers()
    for port, piece in zip(program.outputs, pieces, strict=True):
        if port.tensor in rounded and port.tensor not in beyond:
            head = Head(port.tensor, producers)
            first, *others = head.parts
            last = producers.get(first)
            if isinstance(last, Softmax) and not others and (logits := last.inputs[0]) in rounded:
                in_order = not piece.index and all(isinstance(x, Reshape) for x in head.layers)
                endpoints[logits] = _Endpoint(
                    logits, None, logits.name, (), last.axes, piece.output, in_order
                )
            else:
                endpoints[port.tensor] = _Endpoint(
                    port.tensor, port.name, outputs[piece.output], piece.index, (), piece.output
                )
    return [endpoint for tensor, endpoint in endpoints.items() if tensor.dtype == "float32"]


def _is_discontinuous(layer: Layer) -> bool:
    """Whether a small change in its inputs can give quite different outputs."""
    if isinstance(layer, Host) and layer.selects:
        return True
    return any(-1 in tensor.shape or tensor.dtype != "float32" for tensor in layer.outputs)


def _needed(layers: Sequence[Layer], ends: Sequence[Tensor]) -> list[Layer]:
    wanted, kept = set(ends), []
    for layer in reversed(layers):
        if not wanted.isdisjoint(layer.outputs):
            wanted.update(layer.inputs)
            kept.append(layer)
    return kept[::-1]
