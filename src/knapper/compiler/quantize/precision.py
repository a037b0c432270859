"""Which type each layer has, and the conversions between the types."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from knapper.compiler.quantize.alike import last_layers, outputs_to_match
from knapper.compiler.quantize.fragile import fragile_layers
from knapper.compiler.quantize.given import Given
from knapper.compiler.quantize.guards import guarding_layers
from knapper.compiler.quantize.schemes import SCHEMES, Scheme
from knapper.compiler.quantize.statistics import NARROWEST_SHARE, Ranges, is_flat
from knapper.compiler.quantize.task_outputs import finishing_layers
from knapper.core.errors import DataError, OptionError
from knapper.core.options import BuildOptions
from knapper.device.layers import Layer, Output, Program, Tensor
from knapper.device.layers.arithmetic import Binary
from knapper.device.layers.convolution import Conv, Linear
from knapper.device.layers.heads import Head, decoding_layers, softmax_behind
from knapper.device.layers.host import HostLayer, JoinBatch
from knapper.device.layers.movement import Concat, Convert
from knapper.device.layers.recurrence import Recurrence
from knapper.device.plan.boundaries import Boundaries
from knapper.device.quantization import Coding
from knapper.device.targets import Target

_HOST = "host"  # in place of a type
_NARROWEST_SHARE_OF_INT16 = 1 / 64  # leaves a part 9 bits or more


@dataclass
class Precision:
    """What is not listed has the quantized type. float16 overrules int16."""

    float16_layers: set[Layer] = field(default_factory=set)
    int16_layers: set[Layer] = field(default_factory=set)
    float16_inputs: set[Tensor] = field(default_factory=set)
    float16_outputs: set[str] = field(default_factory=set)
    notices: list[str] = field(default_factory=list)
    quantized_type: str = BuildOptions.quantized_type
    group_size: int | None = None
    weight_only_layers: set[Layer] = field(default_factory=set)  # of w8a16 and w4a16
    pinned_layers: set[Layer] = field(default_factory=set)  # whose type the user has fixed

    @property
    def computing_in_float16(self) -> set[Layer]:
        """The layers that can overflow, whatever their weights are stored in."""
        return self.float16_layers | self.weight_only_layers

    @property
    def dtype(self) -> str:
        """The type of the activations that are not listed."""
        return SCHEMES[self.quantized_type].dtype

    def scheme_of(self, dtype: str) -> Scheme:
        """For a layer that computes in `dtype` and is not plain float16."""
        return SCHEMES[self.quantized_type if dtype == self.dtype else "dfp16"]

    def weight_scheme(self, layer: Layer) -> Scheme | None:
        """None for float16 weights."""
        return None if layer in self.float16_layers else self.scheme_of(layer.dtype)

    def coding_of(self, tensor: Tensor) -> Coding:
        coding = self.scheme_of(tensor.dtype).activations
        assert coding and tensor.is_quantized
        return coding

    def dtype_of(self, layer: Layer) -> str:
        if layer in self.float16_layers:
            return "float16"
        return "int16" if layer in self.int16_layers else self.dtype


def choose_precision(
    program: Program,
    ranges: Ranges,
    heads: list[Output],
    target: Target,
    options: BuildOptions,
    for_the_task: Mapping[str, str],
) -> Precision:
    """`heads` are the outputs that may become float16 to keep their parts apart.

    `for_the_task` has those that one scale would spoil, each with the reason.
    """
    precision = _as_asked(program, target, options)
    _promote_unmeasured(program, ranges, target, precision)
    if options.effort != "fast" and target.has_float16.value:
        _promote_heads(program, ranges, heads, options, precision)
        _promote_fragile(program, options, precision)
        if options.io == "auto" and precision.quantized_type == "w8a8":
            _promote_flat_softmaxes(program, ranges, precision)
            _promote_for_the_task(program, ranges, for_the_task, precision)
        for layer, guards in guarding_layers(program).items():
            if layer in precision.float16_layers:
                precision.float16_layers |= guards
    if options.alike_outputs:
        _match_outputs(program, ranges, precision)
    match_state_types(program, precision)
    return precision


def precision_of_weights_only(program: Program, options: BuildOptions) -> Precision:
    """As with the vendor, grouped and transposed convolutions keep float16 weights."""
    weighted: set[Layer] = {
        layer
        for layer in program.layers
        if isinstance(layer, Linear) or (type(layer) is Conv and layer.groups == 1)
    }
    return Precision(
        float16_layers=set(program.layers) - weighted,
        quantized_type=options.quantized_type,
        group_size=options.group_size,
        weight_only_layers=weighted,
    )


def precision_as_given(
    program: Program, ranges: Ranges, given: Given, target: Target, options: BuildOptions
) -> Precision:
    """Without calibration, a layer is int8 only if the source has a scale for all that it needs."""

    def lacks_qparams(layer: Layer) -> bool:
        if isinstance(layer, HostLayer):
            return any(not t.on_host and t not in ranges for t in layer.outputs)
        return any(
            tensor not in ranges if tensor.data is None else not given.qparams_of(tensor, layer)
            for tensor in (*layer.outputs, *layer.inputs[: 2 if layer.has_weights else None])
            if tensor.data is None or layer.has_weights or isinstance(layer, Binary)
        )

    precision = _as_asked(program, target, options)
    lacking = list(filter(lacks_qparams, program.layers))
    precision.float16_layers.update(lacking)
    inputs = {p.tensor for p in program.inputs if not p.tensor.on_host and p.tensor not in ranges}
    precision.float16_inputs |= inputs
    precision.float16_outputs.update(p.name for p in program.outputs if p.tensor not in ranges)
    if options.alike_outputs:
        _match_outputs(program, ranges, precision)
    names = [layer.name for layer in lacking] + [tensor.name for tensor in inputs]
    if names and not target.has_float16.value:
        raise OptionError(
            f"The {target.name} has no float16, and the model has no 8-bit parameters for "
            f"'{names[0]}'. Give a dataset, to build in int8."
        )
    if ranges and lacking:
        precision.notices.append(
            f"The model's own quantization is kept. It has no 8-bit parameters for {len(lacking)} "
            f"of {len(program.layers)} layers, from '{names[0]}' on, so those are float16. With a "
            "dataset they would be calibrated."
        )
    return precision


def _as_asked(program: Program, target: Target, options: BuildOptions) -> Precision:
    precision = Precision(quantized_type=options.quantized_type)
    if target.has_float16.value:
        # The others can do with int8 tensors, but a recurrence has no integer form at all.
        ops = {Recurrence.op} if options.effort == "fast" else target.limits.value.float16_only
        precision.float16_layers.update(layer for layer in program.layers if layer.op in ops)
    if options.io == "float16":
        producers = program.producers()
        precision.float16_inputs.update(port.tensor for port in program.inputs)
        for port in program.outputs:
            precision.float16_outputs.add(port.name)
            precision.float16_layers.update(Head(port.tensor, producers).layers)
    return precision


def _match_outputs(program: Program, ranges: Ranges, precision: Precision) -> None:
    others, notices = outputs_to_match(program, ranges, precision.float16_outputs)
    precision.float16_outputs.update(port.name for port in others)
    precision.float16_layers |= last_layers(program, others)
    precision.notices += notices


def _promote_heads(
    program: Program,
    ranges: Ranges,
    heads: list[Output],
    options: BuildOptions,
    precision: Precision,
) -> None:
    """Parts are joined, and boxes decoded, in float16. The last heavy layers keep a scale each."""

    def uneven_widths(whole: Tensor, parts: list[Tensor]) -> list[float]:
        widths = [ranges[part].width for part in parts if part in ranges and ranges[part].width]
        if whole not in ranges or ranges[whole].qparams or not widths:
            return []
        return widths if min(widths) < ranges[whole].width * narrowest else []

    own = precision.dtype
    narrowest = _NARROWEST_SHARE_OF_INT16 if own == "int16" else NARROWEST_SHARE
    forcing = "--io int8" if own == "int8" else "--effort fast"
    producers = program.producers()
    fed = {source.name: port.spec.name for source, port in program.state_pairs()}
    joined: set[Tensor] = set()
    for port in heads if options.io != "int8" else ():
        head = Head(port.tensor, producers)
        if port.tensor.on_host or not (widths := uneven_widths(port.tensor, head.parts)):
            continue
        joined.add(port.tensor)
        precision.float16_outputs.add(port.name)
        precision.float16_layers.update(head.layers)
        if options.io == "auto":
            precision.notices.append(
                f"Output '{port.name}' is float16, not {own}: it joins parts whose ranges are "
                f"{min(widths):.3g} and {max(widths):.3g} wide, and one scale would wreck the "
                f"narrow one. A C program must not read it as {own}_t; {forcing} forces {own}"
                + (
                    f". The input '{fed[port.name]}', which it feeds, has the same type."
                    if port.name in fed
                    else f", and --split-outputs gives the parts as {own} outputs."
                )
            )

    decoding = decoding_layers(program)
    for layer in reversed(decoding):
        if layer.output in joined:
            joined.update(layer.inputs)
    # A Concat that only ends an int8 output has nothing to gain.
    final = {layer for port in program.outputs for layer in Head(port.tensor, producers).layers}
    promoted: set[Tensor] = set()
    for layer in decoding:
        if (
            (isinstance(layer, Binary) and layer.output in joined)
            or (
                isinstance(layer, Concat)
                and layer not in final
                and uneven_widths(layer.output, layer.inputs)
            )
            or not promoted.isdisjoint(layer.inputs)
        ):
            promoted.add(layer.output)
            precision.float16_layers.add(layer)


def _promote_fragile(program: Program, options: BuildOptions, precision: Precision) -> None:
    layers, signals = fragile_layers(program)
    precision.float16_layers |= layers
    for port in program.inputs if options.io == "auto" else ():
        if port.tensor in signals:
            precision.float16_inputs.add(port.tensor)
            precision.notices.append(
                f"Input '{port.spec.name}' is float16, not {precision.dtype}: the model takes the "
                "logarithm of its spectrum, whose quiet parts rounding would drown. --io int8 "
                "forces int8."
            )


def _promote_flat_softmaxes(program: Program, ranges: Ranges, precision: Precision) -> None:
    producers, own = program.producers(), precision.dtype
    for port in program.outputs:
        softmax = softmax_behind(port.tensor, producers)
        if softmax is None or not is_flat(softmax, ranges):
            continue
        precision.float16_outputs.add(port.name)
        precision.float16_layers.add(layer := producers[port.tensor])
        while layer is not softmax:
            precision.float16_layers.add(layer := producers[layer.inputs[0]])
        precision.notices.append(
            f"Output '{port.name}' is float16, not {own}: its probabilities reach only "
            f"{ranges[softmax.output].high:.2g}, and steps of 1/255 would wreck them. A C program "
            f"must not read it as {own}_t; --io int8 forces {own}, with a range that ends below 1."
        )


def _promote_for_the_task(
    program: Program, ranges: Ranges, outputs: Mapping[str, str], precision: Precision
) -> None:
    for port in program.outputs:
        span = ranges.get(port.tensor)
        if port.name not in outputs or port.tensor.on_host or span is None or span.qparams:
            continue
        precision.float16_layers |= finishing_layers(program, port)
        if port.name not in precision.float16_outputs:
            precision.float16_outputs.add(port.name)
            precision.notices.append(
                f"Output '{port.name}' is float16, not int8: {outputs[port.name]}. A C program "
                "must not read it as int8_t; --io int8 forces int8."
            )


def _promote_unmeasured(
    program: Program, ranges: Ranges, target: Target, precision: Precision
) -> None:
    """A batch loop that no sample entered has no ranges."""
    unmeasured = [
        layer
        for layer in program.layers
        if any(not t.on_host and t not in ranges for t in layer.outputs)
    ]
    if not unmeasured:
        return
    count, name = len(unmeasured), unmeasured[0].name
    finding = f"No calibration sample reaches {count} layers, from '{name}' on"
    if not target.has_float16.value:
        raise DataError(
            f"{finding}, and the {target.name} has no float16. Use samples with objects to find."
        )
    precision.float16_layers.update(unmeasured)
    precision.notices.append(f"{finding}, so they are float16. Use samples with objects to find.")


def apply_precision(program: Program, precision: Precision, ranges: Ranges) -> None:
    """A layer's tensors all take its type. New tensors get an entry in `ranges`."""
    _check_int16_layers(program, precision, ranges)
    match_state_types(program, precision)
    _keep_to_the_compiler(program, precision, ranges)
    own = precision.dtype
    for entry in program.inputs:
        if not entry.tensor.on_host:
            entry.tensor.dtype = "float16" if entry.tensor in precision.float16_inputs else own
    for layer in program.layers:
        for tensor in layer.outputs:
            if not tensor.on_host:
                tensor.dtype = precision.dtype_of(layer)

    twins: dict[tuple[Tensor, str], Tensor] = {}
    following: defaultdict[Tensor, list[Layer]] = defaultdict(list)

    def in_type(tensor: Tensor, dtype: str) -> Tensor:
        if tensor.data is not None or dtype == (_HOST if tensor.on_host else tensor.dtype):
            return tensor
        if (tensor, dtype) not in twins:
            on_host = dtype == _HOST
            twin = Tensor(
                f"{tensor.name}/{dtype}",
                tensor.shape,
                "float32" if on_host else dtype,
                on_host=on_host,
            )
            twins[tensor, dtype] = twin
            if tensor in ranges:
                ranges[twin] = ranges[tensor]
            following[tensor].append(Convert(name=twin.name, inputs=[tensor], outputs=[twin]))
        return twins[tensor, dtype]

    for layer in program.layers:
        if not isinstance(layer, JoinBatch):  # which reads either type
            dtype = _HOST if isinstance(layer, HostLayer) else layer.dtype
            layer.inputs = [in_type(tensor, dtype) for tensor in layer.inputs]
    for port in program.outputs:
        if not port.tensor.on_host:
            port.tensor = in_type(
                port.tensor, "float16" if port.name in precision.float16_outputs else own
            )
    program.layers = _with_conversions(program, following)


def match_state_types(program: Program, precision: Precision) -> None:
    """If one end of a state is float16, so is the other."""
    for source, port in program.state_pairs():
        if source.name in precision.float16_outputs or port.tensor in precision.float16_inputs:
            precision.float16_outputs = precision.float16_outputs | {source.name}
            precision.float16_inputs = precision.float16_inputs | {port.tensor}


def _keep_to_the_compiler(program: Program, precision: Precision, ranges: Ranges) -> None:
    """Moves the boundaries that it wouldn't keep, so that the search measures what will ship."""
    if precision.quantized_type != "w8a8" or precision.int16_layers:
        return
    wide = precision.float16_layers

    def is_wide_port(port: Tensor | Output) -> bool:
        if isinstance(port, Output):
            return port.name in precision.float16_outputs
        return port in precision.float16_inputs

    def is_measured(layer: Layer) -> bool:
        return all(t.data is not None or t in ranges for t in layer.inputs + layer.outputs)

    lone = Boundaries(program, wide.__contains__, is_wide_port).lone_layers()
    wide -= {layer for layer in lone - precision.pinned_layers if is_measured(layer)}


def _check_int16_layers(program: Program, precision: Precision, ranges: Ranges) -> None:
    for layer in filter(precision.int16_layers.__contains__, program.layers):
        computed = [t for t in layer.inputs + layer.outputs if t.data is None and not t.on_host]
        if precision.dtype_of(layer) == "int16" and any(t not in ranges for t in computed):
            raise OptionError(
                f"The layer '{layer.name}' can't be int16 without calibration. Give a dataset "
                "whose samples reach it."
            )


def _with_conversions(program: Program, following: dict[Tensor, list[Layer]]) -> list[Layer]:
    """Each goes right after its source, but one to the host waits for the NPU segment to end."""
    layers: list[Layer] = []
    waiting: list[Layer] = []

    def convert(tensors: list[Tensor]) -> None:
        for conversion in (each for tensor in tensors for each in following.get(tensor, ())):
            (waiting if conversion.output.on_host else layers).append(conversion)

    convert(sorted((port.tensor for port in program.inputs), key=lambda tensor: not tensor.on_host))
    for layer in program.layers:
        if isinstance(layer, HostLayer):
            layers += waiting
            waiting.clear()
        layers.append(layer)
        convert(layer.outputs)
    return layers
