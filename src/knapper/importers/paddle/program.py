"""A Paddle program, whichever file format it came in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

Shape = Sequence[int]  # -1 where the file doesn't say


@dataclass(frozen=True)
class Variable:
    dtype: str  # NumPy's name
    shape: Shape


@dataclass
class Op:
    """It may overwrite a variable. Its slots are in the order of its `Operator`'s declaration."""

    name: str
    type: str
    inputs: list[list[str]]
    outputs: list[list[str]]
    attributes: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, list[str]] = field(default_factory=dict)  # attributes that tensors give
    blocks: list["Block"] = field(default_factory=list)

    def reads(self) -> Iterator[str]:
        for names in (*self.inputs, *self.settings.values()):
            yield from filter(None, names)
        for block in self.blocks:
            yield from block.results

    def writes(self) -> Iterator[str]:
        for names in self.outputs:
            yield from filter(None, names)

    def with_inner_ops(self) -> Iterator["Op"]:
        yield self
        for block in self.blocks:
            for op in block.ops:
                yield from op.with_inner_ops()


@dataclass
class Block:
    ops: list[Op]
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)


@dataclass
class Program:
    main: Block  # its arguments and results are the model's inputs and outputs
    variables: dict[str, Variable]
    parameters: set[str]
