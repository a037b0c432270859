import pytest

from knapper.cli.workbench import typed
from knapper.core.options.from_text import parse_constants, parse_input, parse_numbers

COMMA, SEMICOLON = "\uff0c", "\uff1b"


@pytest.mark.parametrize(
    "text",
    ["1x3x32x32", "[1, 3, 32, 32]", "(1,3,32,32,)", "1, 3, 32, 32", "1 3 32 32", "1 X 3 x 32*32",
     f"1{COMMA}3{COMMA} 32{COMMA}32", "\u30101\u00d73\u00d732\u00d732\u3011", "[1 3 32 32]"],
)  # fmt: skip
def test_one_shape_in_any_spelling(text):
    assert [parse_input(each).shape for each in typed.shapes(text)] == [(1, 3, 32, 32)]


@pytest.mark.parametrize(
    "text",
    ["x:0=1x3x4 b=1x2", "x:0 = [1, 3, 4], b = (1, 2)", "x:0=1,3,4,b=1,2", "x:0=1x3x4, b=1x2",
     f"x:0=1{COMMA}3{COMMA}4{SEMICOLON}b=1{COMMA}2"],
)  # fmt: skip
def test_named_shapes(text):
    found = [(each.name, each.shape) for each in map(parse_input, typed.shapes(text))]
    assert found == [("x:0", (1, 3, 4)), ("b", (1, 2))]


def test_several_values_and_names():
    for text in ("1x3 1x2", "1x3, 1x2", "[1,3],[1,2]", "[[1, 3], [1, 2]]", "1,3; 1,2"):
        assert [parse_input(each).shape for each in typed.shapes(text)] == [(1, 3), (1, 2)], text
    assert typed.shapes("conv/Relu;conv/Add") == ["conv/Relu;conv/Add"]
    assert typed.names(f"a;b, c{COMMA}d e") == ["a;b", "c", "d", "e"]
    means = typed.per_input(f"[1{COMMA} 2, 3]{SEMICOLON} 4")
    assert [parse_numbers("", each) for each in means] == [[1, 2, 3], [4]]
    assert parse_constants(typed.pairs(f"a = 1{COMMA} 2, b=3")) == {"a": [1, 2], "b": [3]}
