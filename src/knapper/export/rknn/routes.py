"""The two ways to have the vendor's compiler keep our quantization."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import yaml

from knapper.export.qdq import write_model
from knapper.export.qdq.writer import Writer
from knapper.export.rknn.entrance import as_declared, enter, vendor_normalization
from knapper.export.rknn.hybrid_file import impose
from knapper.export.rknn.vendor_types import vendor_quantization
from knapper.layers import Layer, Program
from knapper.options import CompileOptions
from knapper.vendor.process import Toolkit, ToolkitFailure

# This rule of the vendor's cuts a convolution into parts that it then runs in float16.
_HARMFUL_RULES = ("fuse_concat_conv",)
# This one makes attention a single layer, on which the compiler crashes in int8.
_FUSE_ATTENTION = "fuse_exmatmul_add_mul_exsoftmax13_exmatmul_to_sdpa"
# And this one can fire for ever before an int8 Gemm of several rows.
_SWAP_RESHAPE = "swap_reshape_transpose_v2"


@dataclass
class Built:
    data: bytes
    log: str
    layer_of: dict[str, Layer]


def by_qdq_graph(toolkit: Toolkit, piece: Program, options: CompileOptions) -> Built:
    """Route 1: the graph itself says how it is quantized."""
    disabled = _rules_that_fail_on(piece)
    while True:
        writer = _load(toolkit, piece, options, quantized=True, disabled=disabled)
        try:
            toolkit.call("build", do_quantization=False)
        except ToolkitFailure:
            if not (blamed := _blamed_rules(toolkit.log, disabled)):
                raise
        else:
            if not (blamed := _blamed_rules(toolkit.log, disabled)):
                return _exported(toolkit, writer)
        disabled += blamed


def _rules_that_fail_on(piece: Program) -> list[str]:
    layers = [layer for layer in piece.layers if layer.dtype == "int8"]
    products = [layer.inputs[0].shape for layer in layers if layer.op == "linear"]
    fails = {
        _FUSE_ATTENTION: any(layer.op == "matmul" for layer in layers),
        _SWAP_RESHAPE: any(len(shape) == 2 and shape[0] > 1 for shape in products),
    }
    return [rule for rule, applies in fails.items() if applies]


def _blamed_rules(log: str, disabled: Sequence[str]) -> list[str]:
    """The compiler names a rule of its own that has raised an error or keeps firing."""
    found = re.findall(r"add disable_rules=\['(\w+)'\]|The '(\w+)' rule .* infinite loop", log)
    return sorted({"".join(groups) for groups in found} - set(disabled))


def by_hybrid_file(
    toolkit: Toolkit, piece: Program, options: CompileOptions, sample: Sequence[np.ndarray]
) -> Built:
    """Route 2: the vendor quantizes weights that already lie on our grid, with our ranges."""
    writer = _load(toolkit, piece, options, quantized=False)
    for index, (raw, port) in enumerate(zip(sample, piece.inputs, strict=True)):
        np.save(toolkit.folder / f"sample{index}.npy", as_declared(raw, port.spec))
    (toolkit.folder / "dataset.txt").write_text(
        " ".join(f"sample{i}.npy" for i in range(len(sample)))
    )
    toolkit.call("hybrid_quantization_step1", dataset="dataset.txt")
    path = toolkit.folder / "model.quantization.cfg"
    try:
        settings = yaml.safe_load(path.read_text(encoding="utf-8"))
        impose(settings, writer)
    except (OSError, yaml.YAMLError, KeyError, TypeError) as failure:
        raise ToolkitFailure(f"its hybrid-quantization file is unreadable: {failure!r}") from None
    path.write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
    toolkit.begin()
    toolkit.call(
        "hybrid_quantization_step2",
        model_input="model.model",
        data_input="model.data",
        model_quantization_cfg=path.name,
    )
    return _exported(toolkit, writer)


def _load(
    toolkit: Toolkit,
    piece: Program,
    options: CompileOptions,
    quantized: bool,
    disabled: Sequence[str] = (),
) -> Writer:
    writer = Writer(piece, quantized)
    onnx.save(write_model(writer, enter), toolkit.folder / "model.onnx")
    toolkit.begin()
    settings = dict(options.vendor_config)
    settings["disable_rules"] = [*_HARMFUL_RULES, *disabled, *(settings.get("disable_rules") or ())]
    settings |= vendor_quantization(piece) or {}
    normalization = vendor_normalization([port.spec for port in piece.inputs])
    toolkit.configure(target_platform=piece.target, **normalization, **settings)
    toolkit.call("load_onnx", model="model.onnx")
    return writer


def _exported(toolkit: Toolkit, writer: Writer) -> Built:
    path = toolkit.folder / "model.rknn"
    path.unlink(missing_ok=True)
    toolkit.call("export_rknn", export_path=path.name)
    if not path.is_file() or not path.stat().st_size:
        raise ToolkitFailure("export_rknn wrote no file")
    return Built(path.read_bytes(), toolkit.log, writer.layer_of)


def simulate(
    toolkit: Toolkit, piece: Program, samples: Sequence[Sequence[np.ndarray]]
) -> list[list[np.ndarray]]:
    """Runs the model that was built last in the vendor's simulator."""
    toolkit.call("init_runtime")
    results = []
    for sample in samples:
        arrays = [
            as_declared(raw, port.spec) for raw, port in zip(sample, piece.inputs, strict=True)
        ]
        results.append(toolkit.call("inference", inputs=arrays, data_format="nchw"))
    return results
