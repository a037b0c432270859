"""The methods of RKNN that work on finished files."""

import json
from pathlib import Path
from typing import Any

from knapper.api import model_files, toolkit
from knapper.compat.calls import refused_method, vendor_method
from knapper.compat.settings import as_path
from knapper.compat.state import State
from knapper.core.errors import OptionError
from knapper.core.files import PathLike, write_file
from knapper.core.guard import guarding, note_inputs, note_output


class Tools(State):
    register_op = refused_method("register_op")
    direct_build = refused_method("direct_build")
    load_firmware = refused_method("load_firmware")
    fetch_rknn_model_config = refused_method("fetch_rknn_model_config")

    @vendor_method(-1)
    def codegen(
        self, output_path: PathLike, inputs: list[PathLike] | None = None, overwrite: bool = False
    ) -> int:
        if self._exported is None:
            raise OptionError("Call export_rknn before codegen.")
        if not isinstance(inputs, list | tuple | None):
            raise OptionError(f"inputs is {inputs!r}. List a picture or .npy file per input.")
        files = [as_path(each) for each in inputs or ()]
        model_files.write_project(self._exported, as_path(output_path), files, bool(overwrite))
        return 0

    @vendor_method(-1)
    def export_rknn_precompile_model(self, export_path: PathLike) -> int:
        model_files.save_precompiled(self._simulable(), as_path(export_path))
        self._log.warning(
            f"export_rknn_precompile_model: {export_path} is in Knapper's format, packed for this "
            "CPU. Rockchip's runtime won't load it."
        )
        return 0

    @vendor_method(-1)
    def export_rknn_quant_params(self, model: PathLike, only_io: bool = True) -> int:
        loaded = model_files.read_own_model(path := as_path(model))
        parameters = model_files.quantization_parameters(loaded, only_io)
        result = path.with_name(f"{path.name}.quant_params.json")
        write_file(result, json.dumps(parameters, indent=2, ensure_ascii=False).encode())
        print(f"The scales and zero points are in {result}")
        return 0

    @vendor_method(-1)
    def export_encrypted_rknn_model(
        self, input_model: PathLike, output_model: PathLike | None = None, crypt_level: int = 1
    ) -> int:
        source = as_path(input_model).absolute()
        result = as_path(output_model or source.with_suffix(".crypt.rknn")).absolute()
        _check_apart(result, source)
        paths = {"input_model": str(source), "output_model": str(result)}
        toolkit.call("export_encrypted_rknn_model", None, **paths, crypt_level=crypt_level)
        return 0

    @vendor_method(-1)
    def optimize_onnx(
        self,
        model: PathLike,
        optimized_path: PathLike | None = None,
        passes_enable: Any = None,
        inputs_for_dump: list[PathLike] | None = None,
    ) -> int:
        source = as_path(model).absolute()
        result = as_path(optimized_path or Path(f"{source.stem}_optimized.onnx")).absolute()
        _check_apart(result, source, *map(as_path, inputs_for_dump or ()))
        toolkit.call(
            "optimize_onnx",
            self._configured().building.target,
            model=str(source),
            optimized_path=str(result),
            passes_enable=passes_enable,
            inputs_for_dump=inputs_for_dump
            and [str(as_path(p).absolute()) for p in inputs_for_dump],
        )
        return 0

    def clear_op_cache(self) -> None:
        """No model keeps state between runs, so there is none to clear."""


@guarding()
def _check_apart(output: Path, *inputs: Path) -> None:
    """For a file that Rockchip's toolkit writes."""
    note_inputs(inputs, "file")
    note_output(output)
