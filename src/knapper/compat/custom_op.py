"""The vendor's helper for custom operators."""

from typing import Any


def get_node_attr(node: Any, name: str) -> Any:
    """An attribute of an ONNX NodeProto as a number, string, array or list, or None if absent."""
    from onnx import TensorProto, helper, numpy_helper

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(each) for each in value]
        if isinstance(value, TensorProto):
            return numpy_helper.to_array(value)
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value

    for attribute in node.attribute:
        if attribute.name == name:
            return plain(helper.get_attribute_value(attribute))
    return None
