"""What a user asks of a conversion.

A field made with `option` is that option's only definition. Its flag, its Python argument, its key
in a settings file and their help all derive from it.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from knapper.core.errors import OptionError, suggestion
from knapper.core.files import PathLike
from knapper.core.options import from_python, kinds
from knapper.core.options.kinds import Option as Option
from knapper.core.options.kinds import option, options_of
from knapper.core.options.values import InputRequest as InputRequest

EFFORTS = ("fast", "balanced", "best")
ALGORITHMS = ("normal", "mmse", "kl_divergence", "percentile", "moving_average")
METHODS = (
    "rotation",
    "outlier_splitting",
    "equalization",
    "smoothing",
    "curve_scaling",
    "rounding",
    "bias_correction",
)
# A settings file that fixes these has fixed all: it uses no other method unless it names that.
BASIC_METHODS = ("equalization", "smoothing", "rounding", "bias_correction")
QUANTIZED_TYPES = ("w8a8", "w8a8_symmetric", "uint8", "dfp8", "dfp16", "w8a16", "w16a16i", "w4a16")
LAYER_DTYPES = ("int8", "int16", "float16")
RULE_KINDS = ("layer", "output", "pattern", "op")
WEIGHT_ONLY_TYPES = ("w8a16", "w4a16")  # these need no calibration
IO_TYPES = ("auto", "int8", "float16")
OPTIMIZATION_LEVELS = (0, 1, 2, 3)
BUDGET_PER_LEVEL = 25.0  # the time budget, in percent, of each of the vendor's hybrid levels
_HIGHEST_GOAL_DB = 1000  # far beyond what any float can reach

TorchModule = Any  # torch is not imported to name it
DatasetSource = PathLike | Iterable[Any]

# The groups of options.
CHIP = "Chip and samples"
PORTS = "Inputs and outputs"
GRAPH = "Operators and rewrites"
QUANTIZATION = "Quantization"
FILE = "The .knap file"
RKNN = "For a .rknn"
# Which of them each command takes.
FOR_CHECK = (CHIP, PORTS, GRAPH)
FOR_ANALYZE = (*FOR_CHECK, QUANTIZATION)
FOR_CONVERT = (*FOR_ANALYZE, FILE)


@dataclass(frozen=True)
class ImportOptions:
    recipe: PathLike | None = option(
        None,
        kinds.WORD,
        PORTS,
        "NAME|FILE",
        "Prepares pictures and decodes the outputs: auto; a family such as classify, yolov8, "
        "yolo11-pose, yolo26-seg, rtdetr, deeplab, ppocr-det or ppocr-rec; or a YAML file. Other "
        "options overrule it.",
    )
    cut_head: bool | None = option(
        None,
        kinds.SWITCH,
        PORTS,
        None,
        "End a stock YOLO at its raw maps, which the recipe then decodes. By default only on a "
        "chip without float16.",
        flags=("--cut-head/--no-cut-head",),
    )
    resize: str | None = option(
        None,
        kinds.RESIZING,
        PORTS,
        "MODE",
        "stretch (the default), letterbox, letterbox-corner, line or crop.",
    )
    classes: PathLike | None = option(
        None, kinds.PATH, PORTS, "FILE", "The classes' names, or a dictionary, one per line."
    )
    mean: Sequence[Sequence[float]] = option(
        (),
        kinds.PER_CHANNEL,
        PORTS,
        "0,0,0",
        "Subtracted from raw values, per channel. One list per input, from the first on.",
    )
    std: Sequence[Sequence[float]] = option(
        (),
        kinds.PER_CHANNEL,
        PORTS,
        "255,255,255",
        "Divides them after that. One list per input, too.",
    )
    # One flag is about every picture input. None leaves it to the source and the recipe.
    bgr: bool | Sequence[bool | None] | None = option(
        None,
        kinds.COLOUR_ORDER,
        PORTS,
        None,
        "Whether the model expects blue first.",
        flags=("--bgr/--rgb",),
    )
    inputs: Sequence[InputRequest] = option(
        (),
        kinds.SHAPES,
        PORTS,
        "[NAME=]1x3x640x640",
        "An input's shape, or an inner tensor to start from.",
        flags=("--input",),
    )
    outputs: Sequence[str] = option(
        (), kinds.NAMES, PORTS, "NAME", "A tensor to end at.", flags=("--output-tensor",)
    )
    shape_sets: Sequence[Sequence[InputRequest]] = option(
        (),
        kinds.SHAPE_SETS,
        PORTS,
        "SHAPES",
        "One of several sizes that the model takes, as a shape per input.",
        flags=("--shape-set",),
    )
    batch_size: int = option(
        1, kinds.INTEGER, PORTS, "N", "Take this many samples at once, up to 128.", shown_default=1
    )
    constants: Mapping[str, Any] = option(
        {},
        kinds.CONSTANTS,
        PORTS,
        "NAME=1,2|FILE.npy",
        "Fixes an input's value and removes the input. One number fills it.",
        flags=("--constant",),
    )
    state: Mapping[str, str] = option(
        {},
        kinds.STATE,
        PORTS,
        "OUT=IN",
        "An output that feeds an input on the next run. The dataset then runs in order, in a loop.",
    )

    partner: Path | None = None  # the second file of a pair
    cuts_head_if_needed: bool = False  # where `cut_head` is not given
    # The rest are for `compat`, to behave as the vendor does.
    drop_surplus: bool = False  # of means, stds and colour orders
    keep_fixed_shapes: bool = False  # `inputs` only count if the model's own are dynamic
    drop_constant_outputs: bool = False  # those that `constants` decide
    framework: str | None = None  # any other is refused
    channels_first: bool = False  # 4-D inputs are NCHW, whatever the framework's habit
    batchless_shapes: bool = False  # a shape may leave out the batch


@dataclass(frozen=True)
class CompileOptions:
    """What a user asks of an export through Rockchip's compiler."""

    vendor_options: Mapping[str, Any] = option(
        {},
        kinds.VENDOR_OPTIONS,
        RKNN,
        "NAME=VALUE",
        "An argument of the vendor's config().",
        flags=("--vendor-option",),
    )
    time_limit: float = option(
        1800,
        kinds.NUMBER,
        RKNN,
        "SECONDS",
        "How long a step of the vendor's may take. By default 1800.",
    )
    one_file: bool = option(
        False,
        kinds.SWITCH,
        RKNN,
        None,
        "Write no numbered files of its NPU segments.",
        flags=("--one-file",),
    )
    accept_loss: bool = option(
        False,
        kinds.SWITCH,
        RKNN,
        None,
        "Write it even if the verdict is refused.",
        flags=("--accept-loss",),
    )

    def __post_init__(self) -> None:
        if not (
            (is_number(self.time_limit) and self.time_limit > 0) or self.time_limit == math.inf
        ):
            raise OptionError(f"The time limit is {self.time_limit}. Give a number of seconds.")
        for name in self.vendor_options:
            if name.startswith(
                ("quant_", "quantized_", "mean_", "std_", "target_", "dynamic_", "auto_hybrid")
            ):
                raise OptionError(
                    f"The vendor's '{name}' is settled when the model is converted. Leave it out."
                )


@dataclass(frozen=True)
class LayerRule:
    """Fixes the type of some layers."""

    by: str  # "layer" (its name or its output's), "output", "pattern" or "op"
    key: str
    dtype: str
    origin: str = field(default="", compare=False)  # a file and line, for messages

    def __post_init__(self) -> None:
        _check_choice("A rule's kind", self.by, RULE_KINDS)
        _check_choice(f"The type for '{self.key}'", self.dtype, LAYER_DTYPES)


@dataclass(frozen=True)
class Settings:
    """Decisions that are made by hand. What is missing here is left to the effort."""

    methods: Mapping[str, bool] = field(default_factory=dict)
    layers: Sequence[LayerRule] = ()  # a later rule overrules an earlier one
    promote: bool = True  # whether the search may give further layers 16 bits
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # by tensor

    def __post_init__(self) -> None:
        for method in self.methods:
            _check_choice("A method", method, METHODS)
        if set(BASIC_METHODS) <= self.methods.keys():
            complete = {method: self.methods.get(method, False) for method in METHODS}
            object.__setattr__(self, "methods", complete)
        for name, span in self.ranges.items():
            checked_range(name, span)


@dataclass(frozen=True)
class BuildOptions:
    target: str = option(
        "rk3588",
        kinds.WORD,
        CHIP,
        "CHIP",
        "The chip to build for. By default rk3588.",
        flags=("--target", "-t"),
    )
    dataset: DatasetSource | None = option(
        None,
        kinds.PATH,
        CHIP,
        "LIST|FOLDER",
        "Samples to calibrate int8 on. Without them the build is float16.",
    )
    skip_bad: bool = option(
        False, kinds.SWITCH, CHIP, None, "Go on without the pictures that can't be read."
    )
    io: str = option(
        "auto",
        kinds.choice(IO_TYPES),
        QUANTIZATION,
        "TYPE",
        "Of inputs and outputs: auto (the default), int8 or float16.",
    )
    split_outputs: bool = option(
        False, kinds.SWITCH, PORTS, None, "Give the parts of a joined head as separate outputs."
    )
    prune: bool = option(
        False, kinds.SWITCH, GRAPH, None, "Remove the channels that are constant or unread."
    )
    compress_weights: bool = option(
        False, kinds.SWITCH, FILE, None, "Make the .knap smaller, without loss."
    )
    precompile: bool = option(
        False, kinds.SWITCH, FILE, None, "Also store weights packed for this CPU, to load faster."
    )
    optimization_level: int = option(
        3, kinds.INTEGER, GRAPH, "0-3", "How much the graph is rewritten. By default 3."
    )
    disabled_rules: Sequence[str] = option(
        (), kinds.NAMES, GRAPH, "NAME", "A rewrite to leave out.", flags=("--disable-rule",)
    )
    op_target: Mapping[str, str] = option(
        {},
        kinds.PLACEMENTS,
        GRAPH,
        "NAME=cpu|npu",
        "Where a layer runs, by its name, its output's or its operator's.",
    )
    effort: str = option(
        "balanced",
        kinds.choice(EFFORTS),
        QUANTIZATION,
        "LEVEL",
        "fast: min-max ranges, all int8. balanced (the default): keeps each method that helps, and "
        "gives 16 bits to the layers that gain most. best: searches harder.",
    )
    quantized_type: str = option(
        "w8a8",
        kinds.choice(QUANTIZED_TYPES),
        QUANTIZATION,
        "TYPE",
        f"{', '.join(QUANTIZED_TYPES)}. By default w8a8.",
        flags=("--type",),
        key="type",
    )
    group_size: int | None = option(
        None,
        kinds.INTEGER,
        QUANTIZATION,
        "N",
        "For w4a16: how many input channels share a scale, from 32 to 256.",
    )
    per_channel: bool = option(
        True,
        kinds.SWITCH,
        QUANTIZATION,
        None,
        "A scale for each channel of a layer's weights, which is the default, or one for all.",
        flags=("--per-channel/--per-layer",),
    )
    algorithm: str | None = option(
        None,
        kinds.choice(ALGORITHMS),
        QUANTIZATION,
        "NAME",
        f"How ranges are chosen: {', '.join(ALGORITHMS)}. By default the effort decides.",
    )
    time_budget: float | None = option(
        None,
        kinds.NUMBER,
        QUANTIZATION,
        "PERCENT",
        "How much estimated NPU time 16-bit layers may add. Without it, only what the task needs, "
        "usually up to 25. Giving it makes the limit firm, and turns that search on at any effort.",
    )
    accuracy_goal: float | None = option(
        None,
        kinds.NUMBER,
        QUANTIZATION,
        "DB",
        "Give layers 16 bits until the outputs reach this SQNR, at any effort.",
    )

    calibrate: bool = True  # otherwise the dataset only shows where float16 would overflow
    settings: Settings = Settings()
    # For `compat`: the vendor's C demos take the type of every output from the first.
    alike_outputs: bool = False

    def __post_init__(self) -> None:
        for each in BUILD_OPTIONS.values():
            if each.kind.choices and (value := getattr(self, each.name)) is not each.default:
                _check_choice(each.name, value, each.kind.choices)
        self._check_quantization()
        if self.io == "int8" and (self.dataset is None or not self.calibrate):
            raise OptionError("int8 inputs and outputs need calibration. Give a dataset.")
        if self.optimization_level not in OPTIMIZATION_LEVELS:
            raise OptionError(
                f"The optimization level is {self.optimization_level!r}. Use 0, 1, 2 or 3."
            )
        rules = self.disabled_rules
        if not isinstance(rules, list | tuple) or not all(isinstance(each, str) for each in rules):
            raise OptionError(f"The rules to disable are {rules!r}. Give a list of names.")
        object.__setattr__(self, "dataset", from_python.dataset(self.dataset))
        object.__setattr__(self, "op_target", _placements(self.op_target))

    def _check_quantization(self) -> None:
        budget, goal, group = self.time_budget, self.accuracy_goal, self.group_size
        if budget is not None and not (is_number(budget) and budget >= 0):
            raise OptionError(f"The time budget is {budget!r}. Give a percentage, 0 or more.")
        if goal is not None and not (is_number(goal) and 0 < goal <= _HIGHEST_GOAL_DB):
            raise OptionError(f"The accuracy goal is {goal!r}. Give an SQNR in dB, such as 25.")
        if group is not None and not (is_number(group) and isinstance(group, Integral)):
            raise OptionError(f"The group size is {group!r}. Give a whole number, such as 32.")

    @property
    def is_quantized(self) -> bool:
        calibrated = self.dataset is not None and self.calibrate
        return calibrated or self.quantized_type in WEIGHT_ONLY_TYPES

    def needing_calibration(self) -> list[str]:
        """What was asked for that only a calibrated build heeds."""
        needy = self.quantized_type not in WEIGHT_ONLY_TYPES
        asked = {
            "the algorithm": self.algorithm is not None,
            "a weight scale per layer": needy and not self.per_channel,
            f"the type {self.quantized_type}": needy and self.quantized_type != "w8a8",
            "the time budget": self.time_budget is not None,
            "the accuracy goal": self.accuracy_goal is not None,
            "the methods": any(self.settings.methods.values()),
            "the layers' types": needy and bool(self.settings.layers),
            "the ranges": bool(self.settings.ranges),
        }
        return [what for what, is_asked in asked.items() if is_asked]

    def in_float(self) -> "BuildOptions":
        """The same options, without any that concern quantization."""
        return replace(
            self,
            calibrate=False,
            algorithm=None,
            per_channel=True,
            quantized_type="w8a8",
            group_size=None,
            time_budget=None,
            accuracy_goal=None,
            settings=Settings(),
        )


IMPORT_OPTIONS, BUILD_OPTIONS = options_of(ImportOptions), options_of(BuildOptions)
COMPILE_OPTIONS = options_of(CompileOptions)


def options_in(groups: Sequence[str]) -> list[Option]:
    every = (IMPORT_OPTIONS | BUILD_OPTIONS | COMPILE_OPTIONS).values()
    return [each for group in groups for each in every if each.group == group]


def is_number(value: Any) -> bool:
    try:
        return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    except OverflowError:
        return False


def check_count(name: str, value: Any) -> None:
    if not (is_number(value) and isinstance(value, Integral)) or int(value) < 0:
        raise OptionError(f"{name} is {value!r}. Give a whole number, 0 or more.")


def checked_range(name: str, span: Sequence[float]) -> tuple[float, float]:
    if len(span) != 2 or not all(map(is_number, span)) or span[0] > span[1]:
        raise OptionError(
            f"The range of '{name}' is {list(span)}. Give its lower end, then its upper end."
        )
    return span[0], span[1]


def _check_choice(what: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        near = suggestion(str(value), choices)
        raise OptionError(f"{what} is {value!r}. Use one of: {', '.join(choices)}.{near}")


def _placements(op_target: Any) -> dict[str, str]:
    if not isinstance(op_target, Mapping) or not all(isinstance(key, str) for key in op_target):
        raise OptionError(f"op_target is {op_target!r}. Give a dict such as {{'Softmax': 'cpu'}}.")
    devices = {name: str(device).lower() for name, device in op_target.items()}
    for name, device in devices.items():
        if device not in ("cpu", "npu", "auto"):
            raise OptionError(
                f"The target of '{name}' is {op_target[name]!r}. Use 'cpu', 'npu' or 'auto'."
            )
    return {name: device for name, device in devices.items() if device != "auto"}
