"""The text in a C++ file. Its sums of strings are read as the like Python expressions."""

import ast
import re
from collections.abc import Iterator
from functools import reduce

from scripts.messages.wording import Expander, is_a_message, sentences

_TOKEN = re.compile(
    r"""//.*|^\s*#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\w+|::|\+=|[=!<>]=|\S""", re.M
)
_ENDS = {",", ";", "=", "+=", "{", "}", "return", "throw"}

Tokens = list["str | Tokens"]


def templates(source: str) -> Iterator[str]:
    tokens = (each for each in _TOKEN.findall(source) if not re.match(r"\s*(//|#)", each))
    expander = Expander({})
    for expression in _expressions(_nested(tokens)):
        if expander.is_text(expression):
            for wording in expander.expand(expression):
                yield from filter(is_a_message, sentences(wording.text))


def _nested(tokens: Iterator[str]) -> Tokens:
    group: Tokens = []
    for token in tokens:
        if token in ")]":
            break
        group.append(_nested(tokens) if token in "([" else token)
    return group


def _split(tokens: Tokens, marks: set[str]) -> list[Tokens]:
    parts: list[Tokens] = [[]]
    for token in tokens:
        if isinstance(token, str) and token in marks:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _expressions(tokens: Tokens) -> Iterator[ast.expr]:
    if "static_assert" in tokens:
        at = tokens.index("static_assert")
        yield from _expressions(tokens[:at] + tokens[at + 2 :])
        return
    for part in _split(tokens, _ENDS):
        arguments: list[Tokens] = []
        yield _expression(part, arguments)
        for group in arguments:
            yield from _expressions(group)


def _expression(tokens: Tokens, arguments: list[Tokens]) -> ast.expr:
    """`arguments` gains the brackets that may hold messages of their own."""
    if "?" in tokens and ":" in tokens[(mark := tokens.index("?")) :]:
        colon = tokens.index(":", mark)
        ways = (
            _expression(way, arguments) for way in (tokens[mark + 1 : colon], tokens[colon + 1 :])
        )
        return ast.IfExp(ast.Name(repr(tokens[:mark])), *ways)
    if "+" in tokens:
        terms = (_expression(term, arguments) for term in _split(tokens, {"+"}))
        return reduce(lambda left, right: ast.BinOp(left, ast.Add(), right), terms)
    if tokens and all(isinstance(token, str) and token[0] == '"' for token in tokens):
        return ast.Constant("".join(ast.literal_eval(str(token)) for token in tokens))
    match tokens:
        case [list(inner)] | ["std", "::", "string" | "to_string", list(inner)] if "," not in inner:
            return _expression(inner, arguments)
    arguments += [token for token in tokens if isinstance(token, list)]
    words = [token for token in tokens if isinstance(token, str) and token.isidentifier()]
    name = re.sub("^k(?=[A-Z])", "", words[-1]) if words else "value"
    # The owner tells apart different expressions that end in the same word.
    return ast.Attribute(ast.Constant(repr(tokens)), re.sub("(?<=[a-z])(?=[A-Z])", "_", name))
