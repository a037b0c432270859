"""Shuffles as convolutions with weights of 0 and 1, for the chips that can hardly transpose."""

import numpy as np
import onnx_ir as ir

from knapper.graph.values import operand, producer, shape_of
from knapper.rewrite.cleanup import permutation
from knapper.rewrite.engine import Maker, rule
from knapper.rewrite.tracing import Blocks, as_blocks, is_finer, traced

_MOST_CHANNELS = 1024  # the weights grow with their square


@rule("Reshape")
def shuffle_as_convolution(node: ir.Node, make: Maker) -> ir.Value | None:
    """A channel or pixel shuffle -> a Conv or ConvTranspose, if the chip lacks the Transpose."""
    limits, result = make.limits, shape_of(node.outputs[0])
    transpose = producer(operand(node, 0), "Transpose")
    if limits.transposes is None or transpose is None or len(result) != 4:
        return None
    if len(order := tuple(permutation(transpose))) == 4:
        return None
    found = traced(node.outputs[0], lambda s: is_finer(s, result) or is_finer(result, s))
    if found is None or max(result[1], shape_of(found[0])[1]) > _MOST_CHANNELS:
        return None
    (x, indices), shape = found, shape_of(found[0])
    make.because("permutation", order, f"only {limits.transposes}")
    if is_finer(shape, result):
        blocks = as_blocks(indices, shape)
        if blocks is None or max(blocks.height, blocks.width) > limits.conv.stride:
            return None
        return make("Conv", x, _one_hot(blocks, shape[1]), strides=[blocks.height, blocks.width])
    blocks = as_blocks(np.argsort(indices, axis=None).reshape(shape), result)
    if blocks is None or not {blocks.height, blocks.width} <= set(limits.conv_transpose_strides):
        return None
    weights = _one_hot(blocks, result[1])
    return make("ConvTranspose", x, weights, strides=[blocks.height, blocks.width])


def _one_hot(blocks: Blocks, channels: int) -> np.ndarray:
    weights = np.zeros((len(blocks.channels), channels, blocks.height, blocks.width), np.float32)
    weights[np.arange(len(weights)), blocks.channels, blocks.rows, blocks.columns] = 1
    return weights
