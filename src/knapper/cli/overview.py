"""A model in a few lines, as `inspect` and `convert` print it."""

from collections import Counter

from knapper.api.inspecting import Description, InputPort, LayerRow, Port, time_share_text
from knapper.cli.output import print_table, shown, size_text
from knapper.core.errors import shape_text


def type_text(layer: LayerRow) -> str:
    if layer.weights in (None, layer.dtype):
        return layer.dtype
    groups = f" in groups of {layer.group_size}" if layer.group_size else ""
    return shown(f"{layer.dtype} ({layer.weights} weights{groups})")


def print_overview(model: Description) -> None:
    layers = model.layers
    devices, types = Counter(layer.device for layer in layers), Counter(map(type_text, layers))
    work = f"{model.macs / 1e6:,.1f} million multiply-adds"
    if model.unsized_layers:
        work = f"unknown, with {work} counted"
    elif model.macs:
        work += f", {model.npu_share:.1%} on the NPU"
    rows = [
        *(("Source", name) for name in filter(None, [model.metadata.get("framework")])),
        *(("Recipe", name) for name in filter(None, [model.recipe])),
        ("Chip", ", ".join(filter(None, (model.target, model.quantized_type)))),
        (
            "Size",
            shown(f"{size_text(model.size)}, and {size_text(model.arena_size)} of working memory"),
        ),
        ("Layers", shown(f"{devices['npu']} on the NPU, {devices['host']} on the host")),
        ("Types", ", ".join(f"{count} {dtype}" for dtype, count in types.most_common())),
        ("Work", shown(work)),
        ("Time", shown(time_share_text(model))),
        *(("Input", _port_text(port)) for port in model.inputs),
        *(("Output", _port_text(port)) for port in model.outputs),
    ]
    print_table(("", ""), [(shown(label), text) for label, text in rows])


def _port_text(port: Port) -> str:
    words = [shape_text(port.shape), port.dtype] + ["NHWC"] * port.transposed
    if (port.scale, port.zero_point) != (1, 0):
        words.append(f"scale {port.scale:.4g}, zero point {port.zero_point}")
    if isinstance(port, InputPort):
        for name, values, neutral in (("mean", port.mean, 0), ("std", port.std, 1)):
            if any(value != neutral for value in values):
                words.append(f"{name} {','.join(f'{value:g}' for value in values)}")
        words += ["BGR"] * port.bgr + [port.resize] * (port.resize != "stretch")
        words += [f"state, from {port.fed_by}"] * bool(port.fed_by)
    return "  ".join([port.name, *map(shown, words)])
