"""Gives an ONNX model's inputs and outputs other shapes, by equations such as a,b->b,1,a."""

import io
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from knapper.core.errors import DataError, OptionError, shape_text, suggestion
from knapper.core.files import check_writable, make_folder, write_file
from knapper.core.guard import SOURCE_MODEL, guarding, note_input, note_inputs, note_outputs_in
from knapper.core.inputs import InputSpec
from knapper.graph.builder import GraphBuilder
from knapper.graph.editing import Editor
from knapper.importers.onnx_file import read_onnx
from knapper.tasks.data.dataset import read_array, read_entry
from knapper.tasks.data.list_file import read_list

_EQUATION = re.compile(r"([a-z1,]+)(?:\[([a-z]=\d+(?:,[a-z]=\d+)*)\])?->([a-z1,]+)")


@dataclass(frozen=True)
class _Change:
    """From the old shape: a reshape to `split`, a transpose, and a reshape to the new shape."""

    old: list[int]
    split: list[int]
    order: list[int]
    new: list[int]

    def of(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(self.split).transpose(self.order).reshape(self.new)


@guarding()
def edit_ports(
    model: Path,
    output: Path,
    for_inputs: Mapping[str, str],
    for_outputs: Mapping[str, str],
    dataset: Path | None,
) -> None:
    """With a dataset, its samples are written in the new shapes too, beside the output."""
    note_input(model, SOURCE_MODEL)
    check_writable(output)
    editor = Editor(edited := read_onnx(model))
    inputs = _changes(editor.graph.inputs, for_inputs, "input")
    outputs = _changes(editor.graph.outputs, for_outputs, "output")
    if dataset is not None:
        _write_dataset(dataset, output, list(editor.graph.inputs), inputs)
    for index, change in inputs.items():
        _change_input(editor, index, change)
    for index, change in outputs.items():
        _change_output(editor, index, change)
    write_file(output, ir.to_proto(edited).SerializeToString())


def _changes(ports: Any, equations: Mapping[str, str], role: str) -> dict[int, _Change]:
    names = [port.name for port in ports]
    found = {}
    for name, equation in equations.items():
        if name not in names:
            raise OptionError(f"The model has no {role} '{name}'.{suggestion(str(name), names)}")
        shape = ports[names.index(name)].shape
        try:
            if shape is None:
                raise ValueError("the model doesn't give its shape")
            sizes = [size if isinstance(size, int) else None for size in shape]
            found[names.index(name)] = _change(str(equation), sizes)
        except ValueError as failure:
            raise OptionError(f"Can't apply '{equation}' to '{name}': {failure}.") from None
    return found


def _change(equation: str, shape: list[int | None]) -> _Change:
    if not (match := _EQUATION.fullmatch("".join(equation.split()))):
        raise ValueError("write it as in ab,c[a=2]->a,cb")
    left, right = (side.split(",") for side in (match[1], match[3]))
    sizes = {key: int(size) for key, size in re.findall(r"(\w)=(\d+)", match[2] or "")}
    before, after = ([c for axis in side for c in axis if c != "1"] for side in (left, right))
    if len(left) != len(shape) or not all(left + right):
        raise ValueError(f"it has {len(shape)} axes")
    if sorted(before) != sorted(set(before)) or sorted(before) != sorted(after):
        raise ValueError("each letter must appear once on each side")
    if not sizes.keys() <= set(before) or 0 in sizes.values():
        raise ValueError("the brackets must give positive sizes to letters of the left side")
    sizes["1"] = 1
    for axis, size in zip(left, shape, strict=True):
        unknown = [letter for letter in axis if letter not in sizes]
        known = math.prod(sizes.get(letter, 1) for letter in axis)
        if len(unknown) > (size is not None):
            raise ValueError(f"the size of {unknown[0]} is unknown. Give it in brackets")
        if size is not None and (size % known if unknown else size != known):
            raise ValueError(f"'{axis}' can't make a size of {size}")
        sizes |= dict.fromkeys(unknown, (size or 0) // known)
    old, new = ([math.prod(map(sizes.__getitem__, axis)) for axis in s] for s in (left, right))
    return _Change(old, [sizes[each] for each in before], list(map(before.index, after)), new)


def _rearranged(
    add: GraphBuilder, x: ir.Value, first: list[int], order: list[int], last: list[int]
) -> ir.Value:
    if order != sorted(order):
        x = add("Transpose", add("Reshape", x, first), perm=order)
    result = add("Reshape", x, last)
    for node in add.nodes:  # ONNX Runtime refuses two nodes of one name
        node.name = node.outputs[0].name
    return result


def _change_input(editor: Editor, index: int, change: _Change) -> None:
    port, add = editor.graph.inputs[index], GraphBuilder(editor, "onnx_edit", editor.graph[0])
    uses, turned = list(port.uses()), [change.split[axis] for axis in change.order]
    result = _rearranged(add, port, turned, np.argsort(change.order).tolist(), change.old)
    for user, place in uses:
        user.replace_input_with(place, result)
    port.shape = ir.Shape(change.new)


def _change_output(editor: Editor, index: int, change: _Change) -> None:
    port, add = editor.graph.outputs[index], GraphBuilder(editor, "onnx_edit")
    result = _rearranged(add, port, change.split, change.order, change.new)
    editor.graph.outputs[index] = result
    name, port.name = port.name, editor.fresh_name(f"{port.name}/before_edit")
    result.name, result.type, result.shape = name, port.type, ir.Shape(change.new)


def _write_dataset(listing: Path, model: Path, ports: list[Any], changes: Any) -> None:
    folder, lines = model.with_name(f"dataset_for_{model.stem}"), []
    samples = read_list(listing, len(ports))
    note_inputs((file for files in samples for file in files), "sample")
    check_writable(folder.with_name(f"{folder.name}.txt"))
    note_outputs_in(folder, "*_*.npy")
    make_folder(folder)
    for number, files in enumerate(samples):
        names = []
        for index, file in enumerate(files):
            change = changes.get(index)
            if file.suffix.lower() == ".npy":
                array = read_array(file)
            else:
                shape = tuple(change.old if change else ports[index].shape)
                array = read_entry(file, InputSpec(ports[index].name, shape, 1))
            if change and array.size != math.prod(change.old):
                raise DataError(
                    f"{file} is {shape_text(array.shape)}, not {shape_text(change.old)}."
                )
            np.save(data := io.BytesIO(), change.of(array) if change else array)
            names.append(f"{folder.name}/{number}_{index}.npy")
            write_file(model.parent / names[-1], data.getvalue())
        lines.append(" ".join(f'"{name}"' if " " in name else name for name in names) + "\n")
    write_file(folder.with_name(f"{folder.name}.txt"), "".join(lines).encode())
