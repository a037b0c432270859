"""Old operators that ONNX's version converter refuses, or whose meaning it changes."""

from typing import Any

import onnx
from onnx import helper

_COORDINATES = "coordinate_transformation_mode"
_TF_NEAREST = "tf_half_pixel_for_nn"  # gone from ONNX since opset 13; ONNX Runtime still runs it


class Respelling:
    """Respells a graph's nodes before the conversion, and finishes them after it."""

    def __init__(self, graph: onnx.GraphProto, version: int) -> None:
        self._names = {name for node in graph.node for name in (*node.input, *node.output)}
        self._nodes: list[onnx.NodeProto] = []
        self._deferred: dict[str, dict[str, str]] = {}  # attributes, by the node's output
        for node in graph.node:
            op_type = "" if node.domain else node.op_type
            attributes = node.attribute if op_type in ("GroupNormalization", "Resize") else ()
            given = {each.name: helper.get_attribute_value(each) for each in attributes}
            if op_type == "GroupNormalization" and version < 21:
                self._norm_with_a_scale_per_group(node, given)
            elif op_type == "Resize" and version == 10 and given.get("mode") != b"linear":
                self._resize_rounding_by_direction(node)
            else:
                if given.get(_COORDINATES) == _TF_NEAREST.encode():
                    _set_attribute(node, _COORDINATES, "asymmetric")
                    self._deferred[node.output[0]] = {_COORDINATES: _TF_NEAREST}
                self._nodes.append(node)
        del graph.node[:]
        graph.node.extend(self._nodes)

    def finish(self, graph: onnx.GraphProto) -> None:
        for node in graph.node:
            deferred = self._deferred.get(node.output[0], {}) if node.output else {}
            for name, value in deferred.items():
                _set_attribute(node, name, value)

    def _add(self, origin: onnx.NodeProto, op_type: str, *inputs: str, **attributes: Any) -> str:
        output = f"{origin.output[0]}/{op_type}"
        while output in self._names:
            output += "_"
        self._names.add(output)
        self._nodes.append(helper.make_node(op_type, inputs, [output], origin.name, **attributes))
        return output

    def _norm_with_a_scale_per_group(self, node: onnx.NodeProto, given: dict[str, Any]) -> None:
        x, *parameters = node.input
        shape = self._add(node, "Constant", value_ints=[0, given.get("num_groups", 1), -1])
        groups = self._add(node, "Reshape", x, shape)
        epsilon = given.get("epsilon", 1e-5)
        normal = self._add(node, "InstanceNormalization", groups, *parameters, epsilon=epsilon)
        self._add(node, "Reshape", normal, self._add(node, "Shape", x))
        self._nodes[-1].output[0] = node.output[0]

    def _resize_rounding_by_direction(self, node: onnx.NodeProto) -> None:
        """Opset 10 rounds up on the axes that shrink, and down on those that grow."""
        x, scales = node.input
        one = self._add(
            node, "Constant", value=helper.make_tensor("", onnx.TensorProto.FLOAT, [], [1])
        )
        shrunk = self._add(node, "Resize", x, self._add(node, "Min", scales, one))
        self._deferred[shrunk] = {"nearest_mode": "ceil"}
        self._add(node, "Resize", shrunk, self._add(node, "Max", scales, one))
        self._nodes[-1].output[0] = node.output[0]


def _set_attribute(node: onnx.NodeProto, name: str, value: str) -> None:
    others = [each for each in node.attribute if each.name != name]
    del node.attribute[:]
    node.attribute.extend([*others, helper.make_attribute(name, value)])
