"""What the workbench needs to show a build's report, and to act on it."""

from knapper.reports.html import SCRIPTS, STATIC, chinese_for, facts_in, types_of
from knapper.reports.html.ticks import settings_with

__all__ = ["SCRIPTS", "STATIC", "chinese_for", "facts_in", "settings_with", "types_of"]
