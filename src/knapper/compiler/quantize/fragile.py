"""Layers that are float16 before any search, since their form shows that int8 won't do."""

from collections.abc import Iterator, Mapping

from knapper.device.layers import Layer, Program, Tensor
from knapper.device.layers.arithmetic import Binary, Mul
from knapper.device.layers.host import Host, HostLayer
from knapper.device.layers.movement import Concat, Selection
from knapper.device.layers.recurrence import Recurrence

_MOST_LAYERS = 48  # from a signal to the logarithm of its spectrum
_PLAIN_FUNCTIONS = (None, "clip", "pow", "sqrt", "log")


def fragile_layers(program: Program) -> tuple[set[Layer], set[Tensor]]:
    """With the inputs that must be float16 for their sake."""
    producers = program.producers()
    spectral = {each for layer in program.layers for each in _log_spectrum(layer, producers)}
    read = {tensor for layer in spectral for tensor in layer.inputs}
    signals = {p.tensor for p in program.inputs if p.tensor in read and not p.tensor.on_host}
    return {*spectral, *_roots(program, producers), *_links(program, producers)}, signals


def _links(program: Program, producers: Mapping[Tensor, Layer]) -> Iterator[Layer]:
    """What only moves values between stacked recurrent layers: int8 would add two conversions."""
    for layer in program.layers:
        source = producers.get(layer.inputs[0]) if isinstance(layer, Recurrence) else None
        path = []
        while isinstance(source, Selection | Concat):
            path.append(source)
            source = producers.get(source.inputs[0])
        if isinstance(source, Recurrence):
            yield from path


def _roots(program: Program, producers: Mapping[Tensor, Layer]) -> Iterator[Layer]:
    """The vendor's compiler runs an int8 root on the CPU, and makes a lone float16 one int8."""
    for layer in program.layers:
        if _exponent(layer) in (0.5, -0.5):
            source = producers.get(layer.inputs[0])
            while isinstance(source, Selection):
                yield source
                source = producers.get(source.inputs[0])
            yield from (each for each in (layer, source) if each and not each.is_host_side)


def _log_spectrum(last: Layer, producers: Mapping[Tensor, Layer]) -> set[Layer]:
    """The layers from an input to this one, if they filter, square and take the logarithm.

    The quiet bins lie far below an int8 step of the loud ones, and the logarithm shows them.
    """
    is_log = "Log" in last.node_ops.split() if isinstance(last, Host) else _function(last) == "log"
    found: set[Layer] = set()
    pending = [last] * is_log
    while pending:
        layer = pending.pop()
        if len(found) > _MOST_LAYERS or _function(layer) not in _PLAIN_FUNCTIONS:
            return set()
        if layer.has_weights and layer.activation and layer.activation.alpha == 0:
            return set()  # a Relu: this is a network, and no front end
        if layer not in found:
            found.add(layer)
            pending += [producers[tensor] for tensor in layer.inputs if tensor in producers]
    if not any(_squares_a_product(layer, producers) for layer in found):
        return set()
    return {layer for layer in found if not isinstance(layer, HostLayer)}


def _squares_a_product(layer: Layer, producers: Mapping[Tensor, Layer]) -> bool:
    if not (_exponent(layer) == 2 or (isinstance(layer, Mul) and len(set(layer.inputs)) == 1)):
        return False
    source = producers.get(layer.inputs[0])
    while isinstance(source, Selection | Binary):
        source = producers.get(source.inputs[0])
    return source is not None and source.has_weights


def _function(layer: Layer) -> str | None:
    return layer.activation.function if layer.activation else None


def _exponent(layer: Layer) -> float | None:
    return layer.activation.alpha if layer.activation and _function(layer) == "pow" else None
