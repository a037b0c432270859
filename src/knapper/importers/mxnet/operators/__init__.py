"""A converter for each operator, by the names that symbol files use."""

from knapper.importers.mxnet.operators import (
    activations,
    arithmetic,
    detection,
    indexing,
    linear,
    norms,
    pooling,
    recurrent,
    reductions,
    shapes,
)

_FAMILIES = (
    activations,
    arithmetic,
    detection,
    indexing,
    linear,
    norms,
    pooling,
    recurrent,
    reductions,
    shapes,
)
CONVERTERS = {op: convert for family in _FAMILIES for op, convert in family.converters.items()}
