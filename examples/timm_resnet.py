"""Writes one of timm's pretrained ResNets from huggingface.co as an ONNX file, without PyTorch."""

import argparse
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

MEAN = (123.675, 116.28, 103.53)
STD = (58.395, 57.12, 57.375)


class ResNet:
    """The network, read off the names of its weights."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op_type: str, name: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def conv_norm(self, x: str, conv: str, norm: str, stride: int) -> str:
        size = self.weights[f"{conv}.weight"].shape[-1]
        x = self.add("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=[size // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return self.add("BatchNormalization", norm, x, *(f"{norm}.{part}" for part in parts))

    def block(self, x: str, name: str, stride: int) -> str:
        depth = 3 if f"{name}.conv3.weight" in self.weights else 2
        y = x
        for i in range(1, depth + 1):
            y = self.conv_norm(
                y, f"{name}.conv{i}", f"{name}.bn{i}", stride if i == depth - 1 else 1
            )
            if i < depth:
                y = self.add("Relu", f"{name}.act{i}", y)
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.add("Relu", name, self.add("Add", f"{name}.add", y, x))

    def model(self) -> onnx.ModelProto:
        x = self.add("Relu", "act1", self.conv_norm("image", "conv1", "bn1", 2))
        x = self.add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, 5):
            index = 0
            while f"layer{stage}.{index}.conv1.weight" in self.weights:
                x = self.block(x, f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1)
                index += 1
        x = self.add("Flatten", "flatten", self.add("GlobalAveragePool", "global_pool", x))
        self.add("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)
        used = {name for node in self.nodes for name in node.input}
        graph = helper.make_graph(
            self.nodes,
            "resnet",
            [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])],
            [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, 1000])],
            [
                numpy_helper.from_array(self.weights[name], name)
                for name in sorted(used & set(self.weights))
            ],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def write_resnet(name: str, path: Path) -> None:
    weights = load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))
    onnx.save(ResNet(weights).model(), path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["resnet18", "resnet50"])
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    write_resnet(arguments.name, arguments.output)
