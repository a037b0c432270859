"""`deploy`."""

from dataclasses import dataclass, field
from pathlib import Path

from knapper.backends.deploy.building import CrossBuild
from knapper.backends.deploy.contents import source_files
from knapper.backends.deploy.folder import NPU_MODEL, PLAIN_MODEL, check_folder, write_folder
from knapper.backends.rknn.compile import compile_program, toolkit_for
from knapper.backends.rknn.vendor_types import check_type
from knapper.backends.rknn.verify.audit import ExportRefused
from knapper.backends.samples import samples_from
from knapper.core.errors import ModelError, OptionError, VendorError, listed
from knapper.core.guard import guarding, note_earlier
from knapper.core.options import CompileOptions
from knapper.core.progress import SILENT, Progress
from knapper.core.results import optional
from knapper.device.layers import Program
from knapper.device.layers.host import Custom, Host
from knapper.runtime.library import onnxruntime_path
from knapper.runtime.model import Model, session_of
from knapper.runtime.modelfile import encode
from knapper.runtime.modelfile.stamping import for_npu_only, without_segments
from knapper.runtime.session import Session
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.data.screening import check_skip_bad

__all__ = ["DeployResult", "deploy"]


@dataclass(kw_only=True)
class DeployResult:
    folder: str | None = None  # None if the compiled model was refused
    model: str | None = None  # for the simulator
    npu_model: str | None = None  # None if it is not compiled
    verdict: str | None = optional()  # if it was compiled now
    board: str | None = optional()  # the folder that a build has left for the board
    summary: list[str] = field(default_factory=list)  # lines for people to read
    warnings: list[str] = field(default_factory=list)


@guarding()
def deploy(
    model: Model,
    folder: Path,
    arch: str | None = None,
    dataset: Path | None = None,
    accept_loss: bool = False,
    progress: Progress = SILENT,
    skip_bad: bool = False,
) -> DeployResult:
    check_skip_bad(skip_bad, dataset)
    session, result = session_of(model), DeployResult()
    note_earlier(session.inputs)
    program = session.program()
    _check_model(session, program)
    build = None if arch is None else CrossBuild(folder, arch)
    if build:
        build.check(program.target)
    has_host_layers = any(isinstance(layer, Host) for layer in program.layers)
    onnxruntime = onnxruntime_path() if has_host_layers else None
    files = source_files(Path(session.origin).stem, program.target, onnxruntime)
    files[PLAIN_MODEL] = without_segments(session.data)
    check_folder(folder, files)

    if _compile(session, program, dataset, skip_bad, accept_loss, progress, result):
        files[NPU_MODEL] = for_npu_only(encode(program))
        result.npu_model = str(folder / NPU_MODEL)
    result.warnings += write_folder(folder, files)
    result.folder, result.model = str(folder), str(folder / PLAIN_MODEL)
    if has_host_layers:
        result.warnings.append(
            "The model has host layers, so the board needs ONNX Runtime's C library. Install it "
            "there, or give CMake its path as -DONNXRUNTIME=."
        )
    if build:
        progress.stage(f"Building for {arch}")
        result.warnings += build.run(program.target)
        result.board = str(build.board)
    return result


def _check_model(session: Session, program: Program) -> None:
    if not session.recipe:
        raise OptionError(
            f"{session.origin} has no recipe, so `predict` couldn't decode its outputs. "
            f"{session.recipe_hint()} To run it on tensors from C, see `knapper c-flags`."
        )
    if operators := [layer.op_type for layer in program.layers if isinstance(layer, Custom)]:
        raise ModelError(
            f"{session.origin} needs operators that are written in Python ({listed(operators)}), "
            "and the deployed program has no Python. Replace them in the source model."
        )


def _compile(
    session: Session,
    program: Program,
    dataset: Path | None,
    skip_bad: bool,
    accept_loss: bool,
    progress: Progress,
    result: DeployResult,
) -> bool:
    """Whether `program` now has compiled segments."""
    given = " and ".join(["--dataset"] * (dataset is not None) + ["--accept-loss"] * accept_loss)
    if program.compiled:
        if given:
            raise OptionError(
                f"{session.origin} is compiled already. Leave out {given}, or deploy the .knap "
                "that it was exported from."
            )
        return True
    try:
        check_type(program)
        toolkit_for(program.target)
    except VendorError as obstacle:
        idle = f" So {given} had no effect." if given else ""
        result.warnings.append(
            f"The model is not compiled, so `predict` will simulate it, on a board too.{idle} "
            f"{obstacle}"
        )
        return False
    omissions = Omissions()
    samples = (
        session.samples if dataset is None else samples_from(dataset, program, skip_bad, omissions)
    )
    result.warnings += omissions.notices
    try:
        audit = compile_program(program, CompileOptions(accept_loss=accept_loss), progress, samples)
    except ExportRefused as refusal:
        refusal.result = DeployResult(verdict="refused", warnings=refusal.audit.findings)
        raise
    result.verdict, result.summary = audit.verdict, audit.summary.splitlines()
    result.warnings += audit.findings
    return True
