"""`check`."""

from knapper.api.request import Request
from knapper.compiler import pipeline
from knapper.core.progress import SILENT, Progress
from knapper.device.targets import find_target
from knapper.reports import check as checker
from knapper.reports.check import CheckResult, Finding
from knapper.tasks.data.screening import check_skip_bad

__all__ = ["CheckResult", "Finding", "check"]


def check(request: Request, progress: Progress = SILENT) -> CheckResult:
    importing, building = request.options()
    check_skip_bad(building.skip_bad, building.dataset)
    find_target(building.target)
    return checker.check(pipeline.read(request.source, importing, progress), building, progress)
