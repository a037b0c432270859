"""Finds the layers that a user's rules are about."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import onnx_ir as ir

from knapper.compiler.quantize.schemes import SCHEMES, layer_types
from knapper.core.errors import OptionError, suggestion
from knapper.core.options import LayerRule
from knapper.device.layers import Layer, Program
from knapper.device.layers.host import Host, HostLayer
from knapper.device.layers.movement import Convert
from knapper.device.layers.reduction import Reduce, Softmax
from knapper.device.targets import Target, find_target

_Index = Mapping[str, Sequence[Layer]]

# The repair of float16 overflow renames tensors and adds layers. Rules hold before and after it.
_RENAMED = re.compile(r"/scaled(_\d+)?$")
_ADDED = re.compile(r"(/rescaled(_\d+)?)+$")
_SPLIT = re.compile(r"/(others|outliers)(_\d+)?$")

# Where ONNX's name differs from a layer's by more than case and underscores.
_ONNX_NAMES = {
    "linear": ("Gemm", "MatMul"),
    "avg_pool": ("AveragePool", "GlobalAveragePool"),
    "max_pool": ("GlobalMaxPool",),
    "norm": ("LayerNormalization", "InstanceNormalization", "RMSNormalization", "LayerNorm"),
    "reshape": ("Flatten", "Squeeze", "Unsqueeze"),
    "slice": ("Split",),
    "resize": ("Upsample",),
    "relu6": ("Clip",),
    "silu": ("Swish",),
    "gelu_tanh": ("Gelu",),
}


def pinned_types(
    program: Program, rules: Sequence[LayerRule], target: Target, source: ir.Model | None = None
) -> dict[Layer, str]:
    """With the `source` graph, a rule may also name what was folded or fused into a layer."""
    if not rules:
        return {}
    outputs, names, operators = _indexes(program, source)
    unrepaired = {_RENAMED.sub("", name): layers for name, layers in outputs.items()}
    known = {*unrepaired, *(port.tensor.name for port in program.inputs)}
    pinned: dict[Layer, str] = {}
    for rule in rules:
        index = {"output": outputs, "op": operators}.get(rule.by, names)
        found = _matches(rule, index)
        if not found and rule.by in ("output", "layer"):
            if _ADDED.search(rule.key) and _RENAMED.sub("", _ADDED.sub("", rule.key)) in known:
                continue
            found = list(unrepaired.get(_RENAMED.sub("", rule.key), ()))
        if not found:
            what = {"output": "layer's output", "op": "layer's operator"}.get(rule.by, "layer")
            hint = suggestion(rule.key, index) or " --save-settings lists the layers."
            if _SPLIT.search(rule.key):
                hint = (
                    " It is from outlier splitting, which depends on the dataset. Remove the "
                    "rules for /others and /outliers."
                )
            raise OptionError(f"{_described(rule)} matches no {what}.{hint}")
        on_device = [layer for layer in found if not isinstance(layer, HostLayer)]
        if not on_device:
            raise OptionError(
                f"{_described(rule)} matches only what runs on the host, unquantized. Remove it."
            )
        _check_type(rule, target)
        pinned.update(dict.fromkeys(on_device, rule.dtype))
    return pinned


def chosen_types(program: Program, quantized_type: str) -> dict[Layer, str]:
    """Of a finished program: the rule's type that would give each layer the type that it has."""
    scheme = SCHEMES[quantized_type]

    def type_of(layer: Layer) -> str:
        if scheme.activations is None:
            return "int8" if layer.has_weights and layer.inputs[1].is_quantized else layer.dtype
        return "int8" if layer.dtype == scheme.dtype else layer.dtype

    has_float16 = find_target(program.target).has_float16.value  # if not, no rule can ask for it
    return {
        layer: type_of(layer)
        for layer in program.layers
        if not isinstance(layer, HostLayer | Convert) and (has_float16 or layer.dtype != "float16")
    }


def layers_of(nodes: Collection[ir.Node], program: Program, source: ir.Model) -> list[Layer]:
    """The device layers that these nodes of the source went into."""
    outputs, names, _ = _indexes(program, None)
    heirs = _descendants(source, outputs, names)
    found = {layer for node, layers in heirs if node in nodes for layer in layers}
    return [layer for layer in program.layers if layer in found and not layer.is_host_side]


def source_nodes(program: Program, source: ir.Model) -> dict[Layer, list[ir.Node]]:
    """Each node of the source, under the first layer that it went into.

    One that no layer follows, such as a final Identity, goes with the layer before it.
    """
    outputs, names, _ = _indexes(program, None)
    homes = {node: layers[0] for node, layers in _descendants(source, outputs, names)}
    found = defaultdict(list)
    for node in source.graph:
        before = (value.producer() for value in node.inputs if value)
        if home := homes.get(node) or next((homes[e] for e in before if e in homes), None):
            homes[node] = home
            found[home].append(node)
    return dict(found)


def wider_type(target: Target, asker: str) -> str:
    """The chip's best type of 16 bits."""
    if (widest := layer_types(target)[-1]) == "int8":
        raise OptionError(f"The {target.name} has no 16-bit layers. Leave out {asker}.")
    return widest


def _described(rule: LayerRule) -> str:
    return f"{rule.origin}{': the' if rule.origin else 'The'} rule for the {rule.by} '{rule.key}'"


def _check_type(rule: LayerRule, target: Target) -> None:
    types = layer_types(target)
    if rule.dtype not in types:
        raise OptionError(
            f"{_described(rule)} asks for {rule.dtype}, which a layer on the {target.name} can't "
            f"have. Use {' or '.join(types)}."
        )


def _matches(rule: LayerRule, index: _Index) -> list[Layer]:
    if rule.by == "op":
        keys = [key for key in index if _plain(key) == _plain(rule.key)]
    elif rule.by == "pattern":  # not fnmatch, since brackets are common in names
        wildcards = {"*": ".*", "?": "."}
        pattern = re.compile("".join(wildcards.get(c) or re.escape(c) for c in rule.key), re.DOTALL)
        keys = list(filter(pattern.fullmatch, index))
    else:
        keys = [rule.key] if rule.key in index else []
    return [layer for key in keys for layer in index[key]]


def _plain(operator: str) -> str:
    return operator.replace("_", "").lower()


def _indexes(program: Program, source: ir.Model | None) -> tuple[_Index, _Index, _Index]:
    """Layers by output, by any name, and by operator."""
    outputs = {tensor.name: [layer] for layer in program.layers for tensor in layer.outputs}
    names: defaultdict[str, list[Layer]] = defaultdict(list)
    operators: defaultdict[str, list[Layer]] = defaultdict(list)
    for layer in program.layers:
        inner = layer.node_names.split("\n") if isinstance(layer, Host) else []
        for name in filter(None, (layer.name, *inner, *(t.name for t in layer.outputs))):
            names[name].append(layer)
        for operator in _operators(layer):
            operators[operator].append(layer)
    # The source's Mul in a SiLU is no reason for a rule about Mul to take the convolution along.
    ours = set(map(_plain, operators))
    for node, layers in _descendants(source, outputs, names) if source else ():
        for alias in (node.name, *(value.name for value in node.outputs)):
            if alias and alias not in names:
                names[alias] = layers
        if _plain(node.op_type) not in ours:
            operators[node.op_type] += layers
    return outputs, names, operators


def _operators(layer: Layer) -> list[str]:
    if isinstance(layer, Host):
        return layer.node_ops.split("\n")
    own = [layer.op, *([layer.activation.label] if layer.activation else [])]
    if isinstance(layer, Reduce):
        own.append(f"reduce_{layer.function}")
    if isinstance(layer, Softmax) and layer.log:
        own.append("log_softmax")
    return own + [other for name in own for other in _ONNX_NAMES.get(name, ())]


def _descendants(
    source: ir.Model, outputs: _Index, names: _Index
) -> Iterator[tuple[ir.Node, list[Layer]]]:
    """A node that left no trace went into the layer that gives the next surviving tensor."""
    heirs: dict[ir.Node, list[Layer]] = {}
    for node in reversed(source.graph):
        layers = list(names.get(node.name or "", ()))
        for value in node.outputs:
            layers += outputs.get(value.name or "", ())
        if not layers:
            users = (user for value in node.outputs for user in value.consumers())
            layers = [layer for user in users for layer in heirs.get(user, ())]
        heirs[node] = list(dict.fromkeys(layers))
        if layers:
            yield node, heirs[node]
