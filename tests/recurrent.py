"""Recurrent layers with random options, as test graphs."""

from tests.graphs import Graph

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DIRECTIONS = ("forward", "bidirectional", "reverse")


def weights(g, op, directions, features, size):
    """W, R and B, of the size that training starts from."""
    width = GATES[op] * size
    shapes = (directions, width, features), (directions, width, size), (directions, 2 * width)
    return [g.random(*shape) / size**0.5 for shape in shapes]


def long_layer(op, seed, steps=None):
    """Of a form that the chip has. Its first states are left out, constant or fed."""
    g = Graph(seed=seed)

    def pick(*choices):
        return choices[g.rng.integers(len(choices))]

    direction = DIRECTIONS[seed % 3]
    count, states = 1 + (direction == "bidirectional"), 1 + (op == "LSTM")
    batch, features, size = pick(1, 1, 2, 4), pick(1, 7, 32), pick(3, 16, 37)
    x = g.input(steps or pick(9, 48, 61, 100), batch, features)
    *matrices, bias = weights(g, op, count, features, size)
    makers = [pick(None, g.random, g.input) for _ in range(states)]
    first = [make and make(count, batch, size) for make in makers]
    attributes = {"hidden_size": size, "direction": direction}
    if op == "GRU":
        attributes["linear_before_reset"] = seed % 2
    results = g.node(
        op, x, *matrices, pick(bias, bias, None), None, *first, outputs=1 + states, **attributes
    )
    asked = 1 + seed % (2 ** len(results) - 1)
    return g.returning([name for index, name in enumerate(results) if asked >> index & 1])


def stack(op, steps, directions=1, depth=1, features=32, size=64):
    """As PyTorch exports it."""
    g = Graph()
    x = g.input(steps, 1, features)
    attributes = {"hidden_size": size, "direction": DIRECTIONS[directions - 1]}
    attributes |= {"linear_before_reset": 1} if op == "GRU" else {}
    for _ in range(depth):
        x = g.node(op, x, *weights(g, op, directions, features, size), **attributes)
        features = directions * size
        x = g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [steps, 1, features])
    return g.returning(x)
