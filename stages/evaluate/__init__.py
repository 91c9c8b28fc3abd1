"""The evaluate stage, which compares the frames of models with photos and clips that they cannot access."""

from stages.evaluate.report import EvaluateReport, ExportReport
from stages.evaluate.settings import EvaluateSettings
from stages.evaluate.stage import export, run
from stages.evaluate.tables import format_footnotes, format_markdown, format_table

__all__ = [
    "EvaluateReport",
    "EvaluateSettings",
    "ExportReport",
    "export",
    "format_footnotes",
    "format_markdown",
    "format_table",
    "run",
]
