"""Orders the layers by how much noise float16 would remove for the time that it costs."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from knapper.compiler.quantize.guards import guarding_layers
from knapper.device.layers import Layer, Program, Tensor

_LEAST_US = 0.01
# A hub has more neighbours than this, as has the Concat that joins the steps of a long loop.
_HUB_SIZE = 128
_HUB_UPDATES = 8  # how often its own share is worked out anew while all of them are promoted
_LAST_READERS = 2


@dataclass(frozen=True)
class NoiseSource:
    """Noise that is gone once all of these layers are float16."""

    layers: frozenset[Layer]
    noise: float


@dataclass(frozen=True)
class Costs:
    """What promoting layers to float16 costs, in estimated microseconds."""

    layers: Mapping[Layer, float]  # what float16 adds; only for those that may have it
    conversions: Mapping[Tensor, float]
    mac: float  # a penalty per multiply-add that leaves int8; it only changes the order


@dataclass(frozen=True)
class Candidate:
    """Layers to promote to float16 together, the noise that this removes, and its cost."""

    layers: frozenset[Layer]
    gain: float
    cost_us: float
    macs: int


def rounding_sources(
    program: Program, effects: Mapping[Tensor, float], passing: set[Layer], wide_ports: set[Tensor]
) -> list[list[NoiseSource]]:
    """Per tensor, a source for each layer that its rounded values reach, with an equal share of the
    effect. The `passing` layers hand values on without rounding them again.
    """
    producers, consumers = program.producers(), program.consumers()
    found = []
    for tensor, effect in effects.items():
        first = producers.get(tensor)
        paths, open_ends = list[frozenset[Layer]](), 0
        pending = [(tensor, frozenset([first] if first and first.device == "npu" else []))]
        while pending and len(paths) + len(pending) < 64:
            current, path = pending.pop()
            for user in dict.fromkeys(
                u if isinstance(u, Layer) else None for u in consumers[current]
            ):
                if user is None and current in wide_ports:
                    paths.append(path)
                elif user is None:
                    open_ends += 1
                elif user in passing:
                    pending.append((user.output, path | {user}))
                else:
                    paths.append(path | {user} if user.device == "npu" else path)
        share = effect / max(len(paths) + open_ends + len(pending), 1)
        found.append([NoiseSource(path, share) for path in paths])
    return found


class Ranking:
    """Ranks candidates by gain per cost. Neighbours share conversions, so taking one candidate
    changes the cost of others, and those are ranked again.

    To do so for each neighbour of a hub would take quadratic time or worse. So the hubs' own share
    of a candidate is kept, and may lag behind until that candidate is taken.
    """

    def __init__(
        self,
        program: Program,
        source_groups: Sequence[Sequence[NoiseSource]],
        costs: Costs,
        wide: set[Layer],
        wide_ports: set[Tensor],
    ) -> None:
        """Each noise source is a candidate, and so is each group of them as a whole."""
        self._costs, self._wide, self._wide_ports = costs, set(wide), wide_ports
        self._ports = {port.tensor for port in program.inputs if not port.tensor.on_host}
        self._ports.update(port.tensor for port in program.outputs if not port.tensor.on_host)
        self._touching: defaultdict[Tensor, list[Layer]] = defaultdict(list)
        for layer in program.layers:
            for tensor in _computed(layer) if layer.device == "npu" else ():
                self._touching[tensor].append(layer)
        self._narrow_uses = Counter(
            tensor for tensor, layers in self._touching.items() for e in layers if e not in wide
        )

        self._sources: defaultdict[Layer, list[NoiseSource]] = defaultdict(list)
        bundles: dict[frozenset[Layer], None] = {}
        for group in source_groups:
            possible = [s for s in group if all(x in costs.layers for x in s.layers - wide)]
            for source in possible:
                for layer in source.layers:
                    self._sources[layer].append(source)
                bundles[source.layers] = None
            bundles[frozenset().union(*(source.layers for source in possible))] = None
        bundles.update((frozenset([layer]), None) for layer in costs.layers)
        guards = guarding_layers(program)
        guarded = (each.union(*(guards.get(layer, ()) for layer in each)) for each in bundles)
        self._bundles = [b for b in dict.fromkeys(guarded) if b - wide <= costs.layers.keys()]
        self._holding: defaultdict[Layer, list[int]] = defaultdict(list)
        for number, bundle in enumerate(self._bundles):
            for layer in bundle:
                self._holding[layer].append(number)
        sizes = {e: len(e.inputs) + len(self._sources[e]) for e in program.layers}
        self._hubs = {layer: size for layer, size in sizes.items() if size > _HUB_SIZE}
        self._hub_uses = {hub: _uses([hub]) for hub in self._hubs}
        self._hub_shares: dict[frozenset[Layer], tuple[float, float]] = {}
        self._missed = Counter[Layer]()  # by each hub, the changes beside it since its last update

    def candidates(self, acceptable: Callable[[Candidate], bool]) -> Iterator[Candidate]:
        """Yields the best first. A candidate counts as taken once it is yielded."""
        heap: list[tuple[float, int, int]] = []
        ranked: dict[int, tuple[int, Candidate]] = {}

        def rank(number: int) -> None:
            version, candidate = (
                ranked.get(number, (0,))[0] + 1,
                self._evaluate(self._bundles[number]),
            )
            ranked[number] = version, candidate
            cost = candidate.cost_us + candidate.macs * self._costs.mac
            if candidate.gain > 0 or cost < -_LEAST_US:
                priority = -candidate.gain / cost if cost > _LEAST_US else -float("inf")
                heapq.heappush(heap, (priority, number, version))

        self._hub_shares.clear()
        for number in range(len(self._bundles)):
            rank(number)
        while heap:
            _, number, version = heapq.heappop(heap)
            if ranked[number][0] != version or not acceptable(candidate := ranked[number][1]):
                continue
            if not self._hubs.keys().isdisjoint(candidate.layers):
                self._hub_shares.clear()
                if not acceptable(candidate := self._evaluate(candidate.layers)):
                    continue
            near = self._promote(candidate.layers)
            for other in {each for layer in near for each in self._holding[layer]}:
                rank(other)
            yield candidate

    def _promote(self, layers: frozenset[Layer]) -> set[Layer]:
        """Returns the layers whose candidates must be ranked again."""
        self._wide |= layers
        near = {x for each in layers for source in self._sources[each] for x in source.layers}
        for tensor, count in _uses(layers).items():
            touching, before = self._touching[tensor], self._narrow_uses[tensor]
            self._narrow_uses[tensor] -= count
            # Between the first and the last of many readers, its conversion stays as it is.
            is_midway = before < len(touching) and before - count > _LAST_READERS
            if len(touching) <= _HUB_SIZE or not is_midway:
                near.update(touching)
        for hub in near & self._hubs.keys() - layers:
            self._missed[hub] += 1
            if hub in self._wide or self._missed[hub] * _HUB_UPDATES < self._hubs[hub]:
                near.remove(hub)
            else:
                self._missed[hub] = 0
                self._hub_shares.clear()
        return near | layers

    def _evaluate(self, bundle: frozenset[Layer]) -> Candidate:
        new = bundle - self._wide
        hubs = frozenset(layer for layer in new if layer in self._hubs)
        gain, cost = self._share(new - hubs, hubs)
        if hubs:
            if hubs not in self._hub_shares:
                self._hub_shares[hubs] = self._share(hubs, frozenset())
            gain, cost = gain + self._hub_shares[hubs][0], cost + self._hub_shares[hubs][1]
        return Candidate(new, gain, cost, sum(layer.macs for layer in new))

    def _share(self, layers: frozenset[Layer], others: frozenset[Layer]) -> tuple[float, float]:
        """The gain and the cost of promoting `layers` as well as `others`."""
        both = layers | others
        sources = {id(source): source for layer in layers for source in self._sources[layer]}
        gains = [s.noise for s in sources.values() if s.layers - both <= self._wide]
        times = [self._costs.layers[layer] for layer in layers]
        for tensor, count in _uses(layers).items():
            left = self._narrow_uses[tensor]
            left -= sum(self._hub_uses[hub][tensor] for hub in others)
            change = self._converted(tensor, left - count) - self._converted(tensor, left)
            times.append(change * self._costs.conversions.get(tensor, 0))
        # Sorted, since a set's order would change the last bits from run to run.
        return sum(sorted(gains)), sum(sorted(times))

    def _converted(self, tensor: Tensor, narrow_uses: int) -> bool:
        narrow, wide = narrow_uses > 0, narrow_uses < len(self._touching[tensor])
        if tensor in self._ports:
            return narrow if tensor in self._wide_ports else wide
        return narrow and wide


def _uses(layers: Iterable[Layer]) -> Counter[Tensor]:
    return Counter(tensor for layer in layers for tensor in _computed(layer))


def _computed(layer: Layer) -> list[Tensor]:
    return [t for t in layer.inputs + layer.outputs if t.data is None and not t.on_host]
