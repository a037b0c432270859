"""What export_rknn writes: a real .rknn with our file beside it, or else only our format."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from knapper.api import model_files, toolkit
from knapper.api.model import Model
from knapper.compat.log import Log
from knapper.compat.settings import ALSO_OURS
from knapper.core.errors import OptionError


def write_model(
    model: Model, path: Path, vendor_config: Mapping[str, Any], log: Log, accept_loss: bool = False
) -> Model | None:
    """If real .rknn files were written, returns the model that carries them."""
    ours_on_purpose = path.suffix.lower() == ".knap"
    if not ours_on_purpose and _can_be_compiled(model):
        return _compiled(
            model, path, {"vendor_options": vendor_config, "accept_loss": accept_loss}, log
        )
    text, with_weights = vendor_config.get("custom_string"), not vendor_config.get("remove_weight")
    model_files.save_stamped(model, path, text, with_weights)
    if not ours_on_purpose:
        log.warning(
            f"export_rknn: {path} is in Knapper's format. Rockchip's runtime won't load it. "
            f"{_way_to_a_real_file(model)}"
        )
    if unused := [name for name in vendor_config if name not in ALSO_OURS]:
        log.warning(
            f"export_rknn: {path} did not go through Rockchip's compiler, so these have no "
            f"effect on it: {', '.join(unused)}."
        )
    return None


def cut_model(model: Model, layer_ids: Sequence[int], log: Log) -> Model:
    count = model_files.layer_count(model)
    if (
        not isinstance(layer_ids, list | tuple)
        or not layer_ids
        or not all(each in range(1, count + 1) for each in layer_ids)
    ):
        raise OptionError(
            f"sync_uids is {layer_ids!r}. List layer IDs from 1 to {count}, as eval_perf shows "
            "them."
        )
    model, warnings = model_files.cut_after(model, list(map(int, layer_ids)))
    for warning in warnings:
        log.warning(f"export_rknn_sync_model: {warning}")
    return model


def _can_be_compiled(model: Model) -> bool:
    return (
        toolkit.is_installed()
        and model_files.runs_on_npu(model)
        and not model_files.unserved(model)
    )


def _compiled(model: Model, path: Path, options: Mapping[str, Any], log: Log) -> Model:
    from knapper.api.exporting import export_rknn

    result = export_rknn(model, path, options, log.progress)
    summary, warnings = "\n".join(result.summary), [*map(str, result.repairs), *result.warnings]
    log.report("export_rknn", summary, warnings)
    if result.file != str(path):  # there is no single .rknn, and the summary says what to do
        log.warning(f"export_rknn: {summary}")
    assert result.knap_file
    return model_files.carrier_of(model, Path(result.knap_file))


def _way_to_a_real_file(model: Model) -> str:
    if not model_files.runs_on_npu(model):
        return "No layer of the model computes on the NPU, so run this file with Knapper's runtime."
    remedy = "For a file that it will load, run `knapper vendor install` and export again."
    return model_files.unserved(model) or remedy
