"""A program's facts, as `inspect` and `convert` report them."""

from collections import Counter
from typing import Any

from knapper.cli.output import print_table, size_text
from knapper.errors import shape_text
from knapper.layers import Layer, Program, Tensor


def describe(program: Program, file_size: int) -> dict[str, Any]:
    return {
        "target": program.target,
        "size": file_size,
        "arena_size": program.arena_size,
        "macs": sum(layer.macs for layer in program.layers),
        "inputs": [
            _port(port.spec.name, port.tensor)
            | {"mean": port.spec.mean, "std": port.spec.std, "bgr": port.spec.bgr}
            for port in program.inputs
        ],
        "outputs": [_port(port.name, port.tensor) for port in program.outputs],
        "layers": [_layer(layer) for layer in program.layers],
    }


def _port(name: str, tensor: Tensor) -> dict[str, Any]:
    return {
        "name": name,
        "shape": tensor.shape,
        "dtype": tensor.dtype,
        "scale": 1.0 if tensor.scale is None else tensor.scale.item(),
        "zero_point": 0 if tensor.zero_point is None else tensor.zero_point.item(),
    }


def _layer(layer: Layer) -> dict[str, Any]:
    return {
        "name": layer.name,
        "op": layer.op,
        "activation": layer.activation and layer.activation.label,
        "dtype": layer.dtype,
        "device": layer.device,
        "shape": layer.outputs[0].shape,
        "macs": layer.macs,
    }


def print_overview(facts: dict[str, Any]) -> None:
    layers = facts["layers"]
    devices, types = (Counter(layer[key] for layer in layers) for key in ("device", "dtype"))
    rows = [
        ("Chip", facts["target"]),
        (
            "Size",
            f"{size_text(facts['size'])}, and {size_text(facts['arena_size'])} of working memory",
        ),
        ("Layers", f"{devices['npu']} on the NPU, {devices['host']} on the host"),
        ("Types", ", ".join(f"{count} {dtype}" for dtype, count in types.most_common())),
        ("Work", f"{facts['macs'] / 1e6:,.1f} million multiply-adds"),
        *(("Input", _port_text(port)) for port in facts["inputs"]),
        *(("Output", _port_text(port)) for port in facts["outputs"]),
    ]
    print_table(("", ""), rows)


def _port_text(port: dict[str, Any]) -> str:
    words = [port["name"], shape_text(port["shape"]), port["dtype"]]
    if port["dtype"] == "int8":
        words.append(f"scale {port['scale']:.4g}, zero point {port['zero_point']}")
    for key, neutral in (("mean", 0), ("std", 1)):
        if any(value != neutral for value in port.get(key, ())):
            words.append(f"{key} {','.join(f'{value:g}' for value in port[key])}")
    return "  ".join(words + ["BGR"] * port.get("bgr", False))
