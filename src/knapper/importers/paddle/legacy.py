"""The protocol buffer of Paddle 1 and 2: a .pdmodel or __model__ file."""

from typing import Any

from knapper.importers.paddle.ops import OPERATORS
from knapper.importers.paddle.program import Block, Op, Program, Variable
from knapper.importers.paddle.schema import (
    ATTRIBUTE_FIELDS,
    DENSE_TENSOR,
    DTYPES,
    MESSAGES,
    TENSOR_LIST,
)

# Read only in training.
_IDLE_INPUTS = frozenset({"MomentumTensor", "Seed", "InAccum", "InState", "Iter"})
# Paddle's own optimizer sets these for one of its back ends.
_FUSIONS = ("fuse_relu", "fuse_activation", "fuse_residual_connection", "fuse_with_relu")


def parse(data: bytes) -> Program:
    blocks = list(MESSAGES["Program"].FromString(data).blocks)
    variables, parameters, lists = {}, set(), []
    for variable in (each for block in blocks for each in block.variables):
        if variable.type.kind == DENSE_TENSOR:
            tensor, name = variable.type.dense.tensor, _text(variable.name)
            variables[name] = Variable(DTYPES.get(tensor.type, "unknown"), tuple(tensor.dims))
            if variable.persistable:
                parameters.add(name)
        elif variable.type.kind == TENSOR_LIST:
            lists.append(_text(variable.name))
    top = blocks[0].ops
    main = _block(dict(enumerate(blocks)), 0)
    # No operator makes a list: it begins empty.
    main.ops[:0] = [Op(name, "create_array", [], [[name]]) for name in lists]
    main.arguments = _by_column([(op, op.outputs) for op in top if op.type == "feed"])
    main.results = _by_column([(op, op.inputs) for op in top if op.type == "fetch"])
    return Program(main, variables, parameters)


def _text(name: str | bytes) -> str:
    """The library gives bytes for what isn't UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="replace")


def _by_column(ports: list[tuple[Any, Any]]) -> list[str]:
    ports.sort(key=lambda port: [each.int for each in port[0].attributes if each.name == "col"])
    return [_text(slots[0].variables[0]) for _, slots in ports]


def _block(unread: dict[int, Any], index: int) -> Block:
    ops = [op for op in unread.pop(index).ops if op.type not in ("feed", "fetch")]
    return Block([_op(op, unread) for op in ops])


def _op(message: Any, unread: dict[int, Any]) -> Op:
    inputs, outputs = (
        {_text(slot.name): list(map(_text, slot.variables)) for slot in slots if slot.variables}
        for slots in (message.inputs, message.outputs)
    )
    op = Op("", _text(message.type), [], [])
    for attribute in message.attributes:
        name, field = _text(attribute.name), ATTRIBUTE_FIELDS.get(attribute.kind, "-")
        if field == "block":
            op.blocks.append(_block(unread, attribute.block))
        elif field in ("variable", "variables"):
            op.settings[name] = list(map(_text, attribute.variables or [attribute.variable]))
        elif field != "-":
            op.attributes[name] = _plain(getattr(attribute, field), field)
    if operator := OPERATORS.get(op.type):
        op.inputs = [inputs.pop(slot, []) for slot in operator.tensors]
        for setting, slots in operator.settings.items():
            for names in filter(None, [inputs.pop(slot, None) for slot in reversed(slots)]):
                op.settings[setting] = names
        op.outputs = [outputs.pop(slot, []) for slot in operator.outputs]
        unknown = [slot for slot in inputs if slot not in _IDLE_INPUTS]
        unknown += [name for name in _FUSIONS if op.attributes.get(name)]
        op.type += f" with {' and '.join(unknown)}" if unknown else ""
    else:
        op.inputs, op.outputs = list(inputs.values()), list(outputs.values())
    if op.type == "write_to_array":  # it keeps the list's other items
        op.inputs[0] = op.outputs[0]
    op.name = next(op.writes(), op.type)
    return op


def _plain(value: Any, field: str) -> Any:
    if field.endswith("s"):
        return [_plain(each, field[:-1]) for each in value]
    if field == "scalar":
        return value.double or value.long or value.bool
    return _text(value) if field == "text" else value
