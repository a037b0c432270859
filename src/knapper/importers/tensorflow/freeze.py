"""python freeze.py MODEL FROZEN.pb: freezes a SavedModel folder or a Keras file.

It needs TensorFlow 2 and nothing of Knapper, so it can be copied to another machine.
"""

import importlib
import importlib.util
import json
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any


def main(source: Path, result: Path) -> None:
    tf = importlib.import_module("tensorflow")
    freezing = importlib.import_module("tensorflow.python.framework.convert_to_constants")
    if source.is_dir():
        model = tf.saved_model.load(str(source))  # it owns the variables, so it must stay alive
        function = _signature(model.signatures)
        outputs = function.structured_outputs
        names = sorted(outputs) if isinstance(outputs, dict) else []
    else:
        model = _keras_model(source)
        function, names = _traced(tf, model)
    frozen = freezing.convert_variables_to_constants_v2(function)
    graph = frozen.graph.as_graph_def()
    taken = {node.name for node in graph.node}
    for index, tensor in enumerate(frozen.outputs):
        name = names[index] if len(names) == len(frozen.outputs) else f"output_{index}"
        while name in taken:
            name += "_output"
        taken.add(name)
        node = graph.node.add(name=name, op="Identity", input=[tensor.name])
        node.attr["T"].type = tensor.dtype.as_datatype_enum
    _keep_needed(graph, len(frozen.outputs), [tensor.op.name for tensor in frozen.inputs])
    result.write_bytes(graph.SerializeToString())


def _keep_needed(graph: Any, outputs: int, inputs: list[str]) -> None:
    """A reader takes the nodes that nothing reads for the outputs."""
    nodes = {node.name: node for node in graph.node}
    needed, pending = set(inputs), list(nodes)[-outputs:]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += [each.lstrip("^").split(":")[0] for each in nodes[name].input]
    for index in reversed(range(len(graph.node))):
        if graph.node[index].name not in needed:
            del graph.node[index]


def _signature(signatures: Any) -> Any:
    names = [name for name in signatures if not name.startswith("__")]
    if "serving_default" not in names and len(names) != 1:
        sys.exit(f"its signatures are {names}. Save it with one named serving_default.")
    return signatures["serving_default" if "serving_default" in names else names[0]]


def _keras_model(source: Path) -> Any:
    if is_archive := zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            config = archive.read("config.json")
    else:
        with importlib.import_module("h5py").File(source, "r") as file:
            config = file.attrs.get("model_config")
    if config is None:
        sys.exit("it holds only weights. Load them into their model, and call `model.save`.")
    json.loads(config, object_hook=_refuse_code)
    with tempfile.TemporaryDirectory() as folder:  # Keras goes by the suffix
        copy = shutil.copy(source, Path(folder, "model.keras" if is_archive else "model.h5"))
        try:
            return importlib.import_module("keras").models.load_model(str(copy), compile=False)
        except Exception as failure:
            if importlib.util.find_spec("tf_keras") is None:
                sys.exit(
                    f"{_summary(failure)} If Keras 2 saved it, run `pip install tf-keras`. If it "
                    "has custom layers, export it as a SavedModel."
                )
            return importlib.import_module("tf_keras").models.load_model(str(copy), compile=False)


def _refuse_code(entry: dict[str, Any]) -> dict[str, Any]:
    """Keras has a safe mode, but several versions ignore it for .h5 files."""
    if entry.get("class_name") in ("Lambda", "__lambda__"):
        sys.exit(
            "it has a Lambda layer, which is Python code and is not loaded. If you trust the file, "
            "load it in Keras and export it as a SavedModel."
        )
    return entry


def _traced(tf: Any, model: Any) -> tuple[Any, list[str]]:
    specs = [tf.TensorSpec(e.shape, e.dtype, e.name.split(":")[0]) for e in model.inputs]
    structure = getattr(model, "input", None)

    def run(*inputs: Any) -> Any:
        nested = tf.nest.is_nested(structure)
        given = tf.nest.pack_sequence_as(structure, inputs) if nested else inputs[0]
        return tf.nest.flatten(model(given, training=False))

    names = list(getattr(model, "output_names", None) or [])
    return tf.function(run, autograph=False).get_concrete_function(*specs), names


def _summary(failure: Exception) -> str:
    text = " ".join(str(failure).split())
    text = text if len(text) < 400 else f"{text[:200]} ... {text[-200:]}"
    return f"{type(failure).__name__}: {text.rstrip('.')}."


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]))
    except Exception as error:
        sys.exit(_summary(error))
