"""The JSON of Paddle 3, in which values have numbers and operands have places."""

import json
from typing import Any

from knapper.importers.paddle.ops import OPERATORS
from knapper.importers.paddle.program import Block, Op, Program, Variable

_DTYPES = {"f16": "float16", "f32": "float32", "f64": "float64", "bool": "bool", "ui8": "uint8"} | {
    f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)
}
# The older format means something else by these names.
_RENAMED = {
    "sum": "reduce_sum",
    "mean": "reduce_mean",
    "expand": "expand_v2",
    "flatten": "flatten_contiguous_range",
    "one_hot": "one_hot_v2",
    "while": "while_loop",
}
# Later operators may read the operand, and mean the result.
_OVERWRITTEN_OPERAND = {
    "set_value_": 0,
    "set_value_with_tensor_": 0,
    "index_put_": 0,
    "array_write_": 0,
    "assign_value_": 0,
    "increment_": 0,
    "assign_out_": 1,
}
_SPECIAL_FLOATS = {"INF": float("inf"), "-INF": float("-inf"), "NaN": float("nan")}


def parse(text: str) -> Program:
    parser = _Parser()
    main = parser.block(json.loads(text)["program"]["regions"][0])
    main.arguments = parser.inputs
    main.results = [name for _, name in sorted(parser.outputs)]
    return Program(main, parser.variables, parser.parameters)


class _Parser:
    def __init__(self) -> None:
        self.inputs: list[str] = []
        self.outputs: list[tuple[int, str]] = []
        self.variables: dict[str, Variable] = {}
        self.parameters: set[str] = set()
        self._names: dict[int, list[str]] = {0: []}  # a value may be a list, and 0 is none

    def block(self, region: Any) -> Block:
        (entry,) = region["blocks"]
        block = Block([])
        for argument in entry["args"]:
            block.arguments += self._define(argument["#"], argument["TT"], f"arg{argument['#']}")
        for each in entry["ops"]:
            self._add(each, block)
        return block

    def _add(self, entry: Any, block: Block) -> None:
        if entry["#"] == "p":
            name = str(entry["A"][3])
            self.parameters.update(self._define(entry["O"]["%"], entry["O"]["TT"], name))
            return
        dialect, _, kind = entry["#"].rpartition(".")
        attributes = {each["N"]: _plain(each["AT"]) for each in entry.get("A", ())}
        operands = [self._names[each["%"]] for each in entry.get("I", ())]
        flat = [name for names in operands for name in names]
        results = entry.get("O", ())
        if dialect == "0" and kind == "combine":
            self._names[results[0]["%"]] = flat
        elif dialect == "0" and kind in ("split", "slice"):
            names = flat if kind == "split" else [flat[attributes["index"]]]
            self._names |= {each["%"]: [name] for each, name in zip(results, names, strict=True)}
        elif kind == "yield":
            block.results = [names[0] if names else "" for names in operands]
        elif kind in ("data", "feed"):
            self.inputs += self._define(results[0]["%"], results[0]["TT"], str(attributes["name"]))
        elif kind == "fetch":
            name = str(attributes["name"])
            self.outputs.append((int(attributes["col"]), name))
            block.ops.append(Op(name, "assign", operands, [[name]]))
        else:
            block.ops += self._ops(entry, kind, operands, attributes)

    def _ops(
        self, entry: Any, kind: str, operands: list[list[str]], attributes: dict[str, Any]
    ) -> list[Op]:
        stem = kind.rstrip("_")
        blocks = [self.block(each) for each in entry.get("regions", ()) if each["blocks"]]
        outputs = [
            self._define(each["%"], each["TT"], f"{stem}_{each['%']}") for each in entry["O"]
        ]
        op = Op("", _RENAMED.get(stem, stem), operands, outputs, attributes, blocks=blocks)
        op.name = next(op.writes(), stem)
        if blocks:
            op.inputs = [operands[0], [name for names in operands[1:] for name in names]]
            op.outputs = [[names[0] if names else "" for names in outputs]]
        elif operator := OPERATORS.get(op.type):
            count = len(operator.tensors)
            op.inputs = (operands + [[]] * count)[:count]
            given = zip(operator.settings, operands[count:], strict=False)
            op.settings = {setting: names for setting, names in given if names}
        if kind not in _OVERWRITTEN_OPERAND:
            return [op]
        return [op, Op(op.name, "assign", outputs[:1], [operands[_OVERWRITTEN_OPERAND[kind]]])]

    def _define(self, number: int, described: Any, name: str) -> list[str]:
        kind = described["#"]
        if kind == "0.t_vec":
            parts = enumerate(described["D"])
            names = [n for i, part in parts for n in self._define(number, part, f"{name}.{i}")]
        else:
            names = [] if kind == "NULL" else [name]
        if kind == "0.t_dtensor":
            element, shape = described["D"][:2]
            dtype = _DTYPES.get(element["#"].removeprefix("0.t_"), "unknown")
            self.variables[name] = Variable(dtype, tuple(map(int, shape)))
        if number:
            self._names[number] = names
        return names


def _plain(attribute: Any) -> Any:
    data = attribute.get("D")
    if "VD" in attribute:
        return _SPECIAL_FLOATS[attribute["VD"]]
    if attribute["#"] == "0.a_array":
        return [_plain(each) for each in data]
    return data[1] if attribute["#"] == "1.a_scalar" else data
