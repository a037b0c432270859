"""Reads the table of layers that the vendor's compiler prints."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from knapper.device.layers import Layer

_ROW = re.compile(
    r"\] (?P<id>\d+) +(?P<op>\S+) +(?P<dtype>[A-Z]+\d*) +(?P<device>CPU|NPU|GPU) +\S+ +\S+ +"
    r"\d+/(?P<cycles>\d+)/\d+ +(?:[\d.]+% +)?(?P<traffic>\d+) *(?P<name>.*)"
)
_ONNX_NAMES = {
    "exSoftmax13": "Softmax",
    "exLayerNorm": "LayerNormalization",
    "exLSTM": "LSTM",
    "exGRU": "GRU",
}


@dataclass(frozen=True)
class Row:
    op: str
    dtype: str
    device: str
    cycles: int
    name: str  # one of our nodes or values, perhaps with a suffix; empty for a layer of its own
    traffic_kb: int

    @property
    def is_boundary(self) -> bool:
        return self.op in ("InputOperator", "OutputOperator", "exDataConvert")

    @property
    def onnx_op(self) -> str:
        return _ONNX_NAMES.get(self.op, self.op)


def read_table(log: str) -> list[Row]:
    table = (
        log.rpartition("Network Layer Information Table")[2] if "Layer Information" in log else ""
    )
    return [
        Row(
            row["op"],
            row["dtype"].lower(),
            row["device"].lower(),
            int(row["cycles"]),
            row["name"].strip().partition(":")[2],
            int(row["traffic"]),
        )
        for row in _ROW.finditer(table)
    ]


def toolkit_version(log: str) -> str:
    found = re.search(r"rknn-toolkit2 version: (\S+)", log)
    return found[1] if found else "unknown"


def layer_named(name: str, layer_of: Mapping[str, Layer]) -> Layer | None:
    """The vendor adds suffixes to our names."""
    prefixes = (name[:length] for length in range(len(name), 0, -1))
    return next((layer_of[prefix] for prefix in prefixes if prefix in layer_of), None)
