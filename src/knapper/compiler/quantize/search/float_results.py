"""The float model's results that validation needs, kept from any pass that has computed them."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from knapper.graph.reference import FloatSession

Named = dict[str, np.ndarray]
Key = tuple[bool, int]  # whether the sample is held out, and its number among its kind

_MOST_BYTES = 32 * 2**20  # of the fitting samples' results; the held-out ones are few


class FloatResults:
    def __init__(self, graph: ir.Model, names: Sequence[str]) -> None:
        self._graph, self.names = graph, names
        self._kept: dict[Key, Named] = {}
        self._room = _MOST_BYTES
        self._session: FloatSession | None = None

    def keep(self, key: Key, found: Mapping[str, np.ndarray]) -> None:
        is_held_out, _ = key
        self._room -= 0 if is_held_out else sum(np.asarray(found[n]).nbytes for n in self.names)
        if is_held_out or self._room >= 0:  # a view would keep all of its session's memory
            self._kept[key] = {name: np.array(found[name]) for name in self.names}

    def get(self, key: Key) -> Named | None:
        return self._kept.get(key)

    def compute(self, key: Key, feeds: Sequence[np.ndarray]) -> Named:
        self._session = self._session or FloatSession(self._graph, self.names)
        found = dict(zip(self.names, self._session.run(feeds), strict=True))
        self.keep(key, found)
        return self._kept.get(key, found)

    def close(self) -> None:
        """Frees all but the held-out samples' results."""
        self._session, self._kept = None, {key: each for key, each in self._kept.items() if key[0]}
