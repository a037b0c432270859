"""The text in a Python module that a user may see."""

import ast
import re
from collections import Counter
from collections.abc import Iterator

from scripts.messages.wording import Expander, is_a_message, sentences

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
# The text given to these is compared or run, and not shown.
_READERS = {"startswith", "endswith", "removeprefix", "removesuffix", "partition", "rpartition"}
_READERS |= {"split", "replace", "TypeVar", "cast", "filterwarnings", "AssertionError"}
_READERS |= {"NotImplementedError", "_done"}
_STAGES = {"stage", "track"}


def templates(source: str, is_front: bool = False) -> Iterator[str]:
    """In a front, a capitalized word by itself is a heading."""
    tree = ast.parse(source)
    unseen = {part for node in ast.walk(tree) for root in _unseen(node) for part in ast.walk(root)}
    labels = {
        argument
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and _called(node) in _STAGES
        for argument in node.args
    }
    for node, text in _texts(tree, {}, unseen):
        for sentence in sentences(text):
            is_label = (is_front or node in labels) and re.fullmatch("[A-Z][a-z]+", sentence)
            if is_a_message(sentence) or is_label:
                yield sentence
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and any(map(_is_rule, node.decorator_list)):
            yield from filter(is_a_message, paragraphs(ast.get_docstring(node) or "", 1))


def paragraphs(docstring: str, most: int | None = None) -> Iterator[str]:
    for paragraph in docstring.split("\n\n")[:most]:
        yield from sentences(" ".join(paragraph.split()))


def _is_rule(decorator: ast.expr) -> bool:
    if isinstance(decorator, ast.Name):
        return decorator.id == "graph_rule"
    return isinstance(decorator, ast.Call) and _called(decorator) == "rule"


def _called(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _unseen(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.Expr(ast.Constant()) | ast.Assert() | ast.MatchValue():
            return [node]
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.arg(_, ast.Constant() as annotation) | ast.AnnAssign(_, annotation):
            return [annotation]
        case ast.Subscript(ast.Name("list"), ast.Constant() as annotation):
            return [annotation]
        case ast.FunctionDef(returns=ast.expr() as annotation):
            return [annotation]
        case ast.Call(ast.Attribute(ast.Constant() as words, "split")):
            return [words]
        case ast.Call(ast.Attribute(ast.Name("re")), [pattern, *_]):
            return [pattern]
        case ast.Call(_, arguments) if _called(node) in _READERS:
            return [*arguments]
    return []


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """Parents before their children, and nothing from inside a function of its own."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, _FUNCTIONS):
            yield from _own_nodes(child)


def _texts(
    scope: ast.AST, outer: dict[str, ast.expr], unseen: set[ast.AST]
) -> Iterator[tuple[ast.AST, str]]:
    """A function's variable that is set once, to text, is put in where other text uses it."""
    nodes = list(_own_nodes(scope))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    stores = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    stores.update(node.arg for node in nodes if isinstance(node, ast.arg))
    variables = {name: value for name, value in outer.items() if name not in stores}
    expander = Expander(variables)
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) if isinstance(scope, _FUNCTIONS):
                if stores[name] == 1 and expander.is_text(value):
                    variables[name] = value
    roots = []
    for node in nodes:
        is_whole = isinstance(node, ast.expr) and node not in expander.used
        if is_whole and expander.is_text(node) and not isinstance(node, ast.Name):
            roots.append((node, expander.expand(node)))
    loads = [name for name in names if isinstance(name.ctx, ast.Load) and name not in unseen]
    tests = {node.test for node in nodes if isinstance(node, ast.IfExp | ast.If)}
    whole = {name.id for name in loads if name not in expander.used and name not in tests}
    only_parts = {value for name, value in variables.items() if name not in whole}
    for node, wordings in roots:
        if node not in unseen and node not in only_parts:
            yield from ((node, wording.text) for wording in wordings)
    for node in nodes:
        if isinstance(node, _FUNCTIONS):
            yield from _texts(node, variables, unseen)
