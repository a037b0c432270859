"""Stores TensorFlow's answers to the cases. Where it is installed, run this in the project's root:

TF_ENABLE_ONEDNN_OPTS=1 python -m tests.importers.tensorflow.make_answers
"""

from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tests.importers.tensorflow.cases import CASES, build


def add_types(graph):
    """The cases leave out the attributes that follow from a node's inputs."""
    types = {}
    for node in graph.node:
        definition = op_def_registry.get(node.op)
        given = [name if ":" in name else f"{name}:0" for name in node.input if name[0] != "^"]
        given = [types[name] for name in given]
        spare = len(given) - len(definition.input_arg) + 1
        for argument in definition.input_arg:
            count = 1
            if name := argument.number_attr:
                if name not in node.attr:
                    node.attr[name].i = 0 if argument.name == "host_args" else spare
                count = node.attr[name].i
            elif name := argument.type_list_attr:
                if name not in node.attr:
                    node.attr[name].list.type.extend(given)
                count = len(node.attr[name].list.type)
            if argument.type_attr and count:
                node.attr[argument.type_attr].type = given[0]
            given = given[count:]
        for attribute in definition.attr:
            if attribute.name not in node.attr and attribute.HasField("default_value"):
                node.attr[attribute.name].CopyFrom(attribute.default_value)
        results = []
        for result in definition.output_arg:
            if result.type_list_attr:
                results += node.attr[result.type_list_attr].list.type
            else:
                count = node.attr[result.number_attr].i if result.number_attr else 1
                results += [result.type or node.attr[result.type_attr].type] * count
        types |= {f"{node.name}:{index}": dtype for index, dtype in enumerate(results)}


def answers_to(name):
    built, outputs = build(name)
    graph = tf.compat.v1.GraphDef.FromString(built.proto.SerializeToString())
    add_types(graph)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph, name="")
        feeds = {f"{name}:0": data for name, data in built.feeds.items()}
        return session.run([each if ":" in each else f"{each}:0" for each in outputs], feeds)


if __name__ == "__main__":
    answers = {f"{name}.{n}": each for name in CASES for n, each in enumerate(answers_to(name))}
    np.savez_compressed(Path(__file__).with_name("answers.npz"), **answers)
