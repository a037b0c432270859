"""The vendor's hybrid quantization: in two steps around an editable file, or automatic."""

from knapper.compat.hybrid.automatic import build_to_thresholds
from knapper.compat.hybrid.steps import first_step, second_step

__all__ = ["build_to_thresholds", "first_step", "second_step"]
