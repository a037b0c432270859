"""The templates that a string expression can give, one for each sentence."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product

from knapper.core.translation.template import is_prose

# Until a template is written out, a placeholder is its name and its expression between marks.
_SLOT = re.compile("\0([^\0\1]*)\1([^\0]*)\0")
_BREAK = re.compile(
    r"\n|  +|(?<=[.?]) (?=[A-Z\0`'-])"  # lines, columns and sentences
    r"|(?<=[^.\s\0][.?])(?=\0)|(?<=\0\.)(?=\0)"  # before a placeholder that holds a sentence
    r"|(?<=\0) (?=`|(?!Hz|Knapper|Python)[A-Z][a-z]+\b|--[a-z-]+ [a-z]+s )"  # after one
)
_FIELD = re.compile(r"\{(\w*)(:[<>+,.\d]*[a-z%]?)?\}")  # in text for `str.format`
_PLAIN_CALLS = {"join", "listed", "shape_text", "size_text", "str", "list", "tuple", "sorted"}
_PLAIN_CALLS |= {"printable", "map", "int", "float", "round", "to_string", "string", "repr"}


@dataclass(frozen=True)
class Wording:
    text: str
    conditions: Mapping[str, bool] = field(default_factory=dict)


class Expander:
    """Takes both ways at each condition, and puts in the text of `variables`."""

    def __init__(self, variables: Mapping[str, ast.expr]) -> None:
        self.variables = variables
        self.used: set[ast.AST] = set()  # what has become part of a larger expression

    def is_text(self, node: ast.AST) -> bool:
        match node:
            case ast.Constant(value=str()) | ast.JoinedStr():
                return True
            case ast.BinOp(left, ast.Add() | ast.Mult(), right) | ast.IfExp(_, left, right):
                return self.is_text(left) or self.is_text(right)
            case ast.Name(name):
                return name in self.variables
        return False

    def expand(self, node: ast.expr) -> list[Wording]:
        if not self.is_text(node):
            return [_slot(node)]
        self.used.add(node)
        match node:
            case ast.Constant(str(text)):
                return [Wording(_FIELD.sub(_field_slot, _without_marks(text)))]
            case ast.Name(name):
                return self.expand(self.variables[name])
            case ast.IfExp(test, body, otherwise):
                return _either(test, self.expand(body), self.expand(otherwise))
            case ast.BinOp(left, ast.Mult(), right):
                text, test = (left, right) if self.is_text(left) else (right, left)
                return _either(test, self.expand(text), [Wording("")])
            case ast.BinOp(left, _, right):
                return _in_a_row([self.expand(left), self.expand(right)])
        assert isinstance(node, ast.JoinedStr)
        return _in_a_row([self._field(part) for part in node.values])

    def _field(self, part: ast.expr) -> list[Wording]:
        if not isinstance(part, ast.FormattedValue):
            self.used.add(part)
            return [Wording(_without_marks(ast.literal_eval(part)))]
        is_plain = part.conversion == -1 and not part.format_spec
        return self.expand(part.value) if is_plain else [_slot(part.value)]


def _without_marks(text: str) -> str:
    return re.sub("[\0\1]", "?", text)


def _field_slot(field: re.Match[str]) -> str:
    return f"\0{field[1] if field[1].isidentifier() else 'value'}\1{field[1] or field.start()}\0"


def _slot(node: ast.expr) -> Wording:
    return Wording(f"\0{_name(node)}\1{ast.dump(node).encode().hex()}\0")


def _name(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name.strip("_").lower() or "value"
        case ast.Attribute(owner, "name") if _name(owner) not in ("self", "value"):
            return f"{_name(owner)}_name"
        case ast.Attribute(_, name):
            return name.strip("_").lower()
        case ast.Call(ast.Name("len"), [counted]):
            return f"{_name(counted).removesuffix('s')}_count"
        case ast.Call(function, [*_, last]) if _name(function) in _PLAIN_CALLS:
            return _name(last)
        case ast.Call(ast.Attribute(owner, "capitalize" | "lower" | "upper" | "strip" | "rstrip")):
            return _name(owner)
        case ast.Subscript(_, ast.Constant(str(key))) if key.isidentifier():
            return key.lower()
        case ast.Call(inner) | ast.Subscript(inner) | ast.BinOp(inner) | ast.UnaryOp(_, inner):
            return _name(inner)
        case ast.BoolOp(_, [inner, *_]) | ast.IfExp(_, inner):
            return _name(inner)
        case ast.GeneratorExp(_, [loop, *_]) | ast.ListComp(_, [loop, *_]):
            return _name(loop.iter)
    return "value"


def _either(test: ast.expr, then: list[Wording], otherwise: list[Wording]) -> list[Wording]:
    key = ast.dump(test)
    return [
        *_in_a_row([[Wording("", {key: True})], then]),
        *_in_a_row([[Wording("", {key: False})], otherwise]),
    ]


def _in_a_row(choices: list[list[Wording]]) -> list[Wording]:
    """Every combination in which each condition has one outcome."""
    found = []
    for parts in product(*choices):
        outcomes = {pair for part in parts for pair in part.conditions.items()}
        if len(dict(outcomes)) == len(outcomes):
            found.append(Wording("".join(part.text for part in parts), dict(outcomes)))
    return found


def sentences(text: str) -> Iterator[str]:
    """A fragment that is glued to other text gets a placeholder for that text."""
    if re.match(r"[,;:] | [a-z(\0]", text):
        text = "\0before\1\0" + text
    if re.search(r"[^.? ] $|\($", text):
        text += "\0rest\1\0"
    for sentence in _BREAK.split(text):
        yield _written(sentence.strip())


def _written(sentence: str) -> str:
    """Placeholders that touch become one, as nothing shows where the first would end."""
    names: dict[str, str] = {}

    def placeholder(run: re.Match[str]) -> str:
        if run[0] not in names:
            name, number = "_".join(name for name, _ in _SLOT.findall(run[0])), 1
            while (unique := name + str(number) * (number > 1)) in names.values():
                number += 1
            names[run[0]] = unique
        return f"{{{names[run[0]]}}}"

    escaped = sentence.replace("{", "{{").replace("}", "}}")
    return re.sub(f"(?:{_SLOT.pattern})+", placeholder, escaped)


def is_a_message(template: str) -> bool:
    is_a_sentence = bool(re.fullmatch(r"[A-Z][a-z]+\.", template))
    return is_a_sentence or is_prose(re.sub(r"\{\w+\}", "0", template))
