"""Compiles a piece, finds where the result is at fault, and tries remedies there."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from knapper.backends.rknn.pieces import Run, piece_of
from knapper.backends.rknn.strategy import Strategy
from knapper.backends.rknn.toolkit.process import Toolkit, ToolkitTimeout
from knapper.backends.rknn.verify.agreement import Baseline
from knapper.backends.rknn.verify.faults import Attempt, Fault, Kind, attempt
from knapper.backends.rknn.verify.remedies import Remedy, for_blamed_rules, remedies
from knapper.backends.rknn.verify.timing import estimated_ms
from knapper.backends.rknn.verify.tracing import Tracer
from knapper.backends.samples import sample_for
from knapper.core.errors import listed
from knapper.core.progress import Progress
from knapper.device.layers import Program

_PROBING_SAMPLES = 2
# The effort, as a multiple of one build of the piece. A small build counts as this many layers.
_BUILDS_TO_RESCUE, _BUILDS_TO_IMPROVE, _LEAST_LAYERS, _SMALL_PIECE = 30, 8, 8, 100
_WORTHWHILE_TIME = 0.1  # the most that may be added against a fault that the model can live with
_SHORTEST_TIME_LIMIT = 60


@dataclass(frozen=True)
class Repair:
    fault: str
    place: str
    remedy: str  # a Remedy's kind
    action: str
    extra_ms: float  # by our estimate
    # As the compiler prints them; None if it had built nothing before.
    extra_cycles: int | None
    extra_traffic_kb: int | None

    def __str__(self) -> str:
        costs = [f"an estimated {self.extra_ms:+.3g} ms"] * bool(self.extra_ms)
        costs += [f"{self.extra_cycles:+,} of the compiler's cycles"] if self.extra_cycles else []
        costs += [f"{self.extra_traffic_kb:+,} KB of its traffic"] if self.extra_traffic_kb else []
        known = self.extra_cycles is not None
        nothing = "It shows no cost in time." if known else "Our estimate of its time is unchanged."
        cost = f"That costs {' and '.join(costs)}." if costs else nothing
        return (
            f"Repaired: export {self.action}. {cost} The fault was at {self.place}: {self.fault}."
        )


class Repairer:
    def __init__(
        self,
        toolkit: Toolkit,
        baselines: Sequence[Baseline],
        progress: Progress,
        retypes: bool = True,
    ) -> None:
        """The baselines stay those of the piece as it was converted, whatever is changed in it."""
        self._toolkit, self._baselines = toolkit, baselines
        self._progress, self._retypes = progress, retypes
        self._spent = self._budget = 0
        self.builds = 0
        self.repairs: list[Repair] = []
        self.places: dict[Kind, str] = {}  # of the faults that remain

    def compile(self, piece: Program, strategy: Strategy) -> Attempt:
        start = time.monotonic()
        self.builds += 1
        best = attempt(self._toolkit, piece, strategy, self._baselines)
        with self._impatience(time.monotonic() - start if best.built else None):
            while fault := next((e for e in best.faults if e.kind not in self.places), None):
                builds = _BUILDS_TO_RESCUE if fault.kind <= Kind.ERROR_LINE else _BUILDS_TO_IMPROVE
                self._budget = builds * max(len(piece.layers), _SMALL_PIECE)
                best = self._repaired(best, fault)
        return best

    @contextmanager
    def _impatience(self, seconds: float | None) -> Iterator[None]:
        """A remedy that takes far longer than the first build did is none."""
        limit = self._toolkit.time_limit
        if seconds is not None:
            self._toolkit.time_limit = min(limit, max(10 * seconds, _SHORTEST_TIME_LIMIT))
        try:
            yield
        finally:
            self._toolkit.time_limit = limit

    def _repaired(self, faulty: Attempt, fault: Fault) -> Attempt:
        """Returns a better attempt, or notes the fault's place and returns the same."""
        for remedy in for_blamed_rules(faulty) if fault.kind == Kind.FAILURE else ():
            trial = self._tried(remedy, faulty, self._baselines)
            if trial.built or trial.blamed_rules != faulty.blamed_rules:
                return self._kept(trial, faulty, fault, remedy, "that rule")
        self._progress.stage("Finding the place of a fault")
        places = self._narrowed(faulty, fault)
        name = _name_of(places[-1][0].piece, fault)
        self._progress.stage(f"Trying remedies at {name}")
        tried: set[str] = set()
        flawed: list[Remedy] = []  # they build, but not well
        for place, baselines in reversed(places):  # a wider place has more to try
            for remedy in remedies(place, faulty.piece, fault.kind, self._retypes):
                if remedy.action in tried or self._spent > self._budget:
                    continue
                tried.add(remedy.action)
                if not self._is_affordable(remedy, faulty, fault):
                    continue
                trial = self._tried(remedy, place, baselines)
                if not _cures(trial, place, fault.kind):
                    flawed += [remedy] * bool(trial.built and not faulty.built)
                    continue
                if place is not faulty:
                    trial = self._tried(remedy, faulty, self._baselines)
                if _helps(trial, faulty, fault.kind):
                    return self._kept(trial, faulty, fault, remedy, name)
        for remedy in flawed[:1]:
            if (trial := self._tried(remedy, faulty, self._baselines)).built:
                return self._kept(trial, faulty, fault, remedy, name)
        self.places[fault.kind] = name
        return faulty

    def _is_affordable(self, remedy: Remedy, faulty: Attempt, fault: Fault) -> bool:
        if fault.kind != Kind.SLIGHTLY_WORSE or remedy.kind not in ("boundary", "float16"):
            return True
        changed, _ = remedy.apply(faulty.piece, faulty.strategy)
        first = self._baselines[0].piece
        return estimated_ms(changed) <= estimated_ms(first) * (1 + _WORTHWHILE_TIME)

    def _kept(
        self, trial: Attempt, faulty: Attempt, fault: Fault, remedy: Remedy, place: str
    ) -> Attempt:
        extra_ms = estimated_ms(trial.piece) - estimated_ms(faulty.piece)
        cycles = traffic = None
        if faulty.built and trial.built:
            cycles, traffic = trial.cycles - faulty.cycles, trial.traffic_kb - faulty.traffic_kb
        what = fault.text, place, remedy.kind, remedy.action
        self.repairs.append(Repair(*what, extra_ms, cycles, traffic))
        return trial

    def _tried(self, remedy: Remedy, place: Attempt, baselines: Sequence[Baseline]) -> Attempt:
        return self._attempt(*remedy.apply(place.piece, place.strategy), baselines)

    def _attempt(
        self, piece: Program, strategy: Strategy, baselines: Sequence[Baseline]
    ) -> Attempt:
        self.builds += 1
        self._spent += max(len(piece.layers), _LEAST_LAYERS)
        try:
            return attempt(self._toolkit, piece, strategy, baselines)
        except ToolkitTimeout as timeout:
            return Attempt(piece, strategy, faults=[Fault(Kind.FAILURE, str(timeout))])

    def _narrowed(self, faulty: Attempt, fault: Fault) -> list[tuple[Attempt, Sequence[Baseline]]]:
        """Ever shorter runs of layers that show the fault by themselves, from the whole on."""
        piece, found = faulty.piece, [(faulty, self._baselines)]
        if piece.variants or any(layer.is_host_side for layer in piece.layers):
            return found
        first, end, size = 0, len(piece.layers), faulty.size_of(fault.kind)
        graded = fault.kind in (Kind.WRONG, Kind.SLIGHTLY_WORSE)
        named = piece.layers.index(fault.layer) if fault.layer in piece.layers else None
        while end - first > 1 and self._spent < self._budget:
            for start, stop in _parts(first, end):
                if named is not None and not start <= named < stop:
                    continue
                baselines = [self._baseline(piece, start, stop)]
                probe = self._attempt(baselines[0].piece, faulty.strategy, baselines)
                if probe.size_of(fault.kind) > (size / 4 if graded else 0):
                    first, end = start, stop
                    found.append((probe, baselines))
                    break
            else:
                break
        return found

    def _baseline(self, piece: Program, first: int, end: int) -> Baseline:
        runs = [Run(0, first, False)] * bool(first) + [Run(first, end, True)]
        samples = self._baselines[0].samples[:_PROBING_SAMPLES]
        reaching = Tracer(piece, runs).inputs_of_segments(samples)[runs[-1]]
        part = piece_of(piece, first, end)
        return Baseline(part, reaching or [sample_for(part)])


def _parts(first: int, end: int) -> list[tuple[int, int]]:
    """The halves, the middle, and then all but a quarter at either end."""
    half, quarter = (end - first) // 2, max((end - first) // 4, 1)
    spans = [(first, first + half), (first + half, end), (first + quarter, end - quarter)]
    spans += [(first, end - quarter), (first + quarter, end)]
    return [(start, stop) for start, stop in dict.fromkeys(spans) if start < stop]


def _name_of(place: Program, fault: Fault) -> str:
    layers = [fault.layer] if fault.layer else place.layers
    if len(layers) == 1:
        return f"the layer '{layers[0].name}' ({layers[0].op}, {layers[0].dtype})"
    if len(layers) <= 3:
        return f"the layers {listed([layer.name for layer in layers])}"
    return f"the {len(layers)} layers from '{layers[0].name}' to '{layers[-1].name}'"


def _cures(trial: Attempt, place: Attempt, kind: Kind) -> bool:
    if trial.built is None or (kind != Kind.UNSIMULATED and trial.size_of(Kind.UNSIMULATED)):
        return False
    smaller = trial.size_of(kind) < place.size_of(kind) * 0.9
    return smaller and not trial.has_worse_than(max(kind, Kind.ERROR_LINE), place)


def _helps(trial: Attempt, faulty: Attempt, kind: Kind) -> bool:
    """The same fault in another place hides a cure, unless there is a size to go by."""
    if kind == Kind.FAILURE:
        return True
    if kind in (Kind.UNSIMULATED, Kind.ERROR_LINE):
        return trial.built is not None and not trial.has_worse_than(kind, faulty)
    if kind == Kind.SLIGHTLY_WORSE:  # chance alone moves such a loss a little
        costs = ((trial.cycles, faulty.cycles), (trial.traffic_kb, faulty.traffic_kb))
        if trial.size_of(kind) or any(new > old * (1 + _WORTHWHILE_TIME) for new, old in costs):
            return False
    return _cures(trial, faulty, kind)
