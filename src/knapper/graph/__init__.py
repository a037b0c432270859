"""Helpers over onnx-ir, and ONNX Runtime as the float truth."""
