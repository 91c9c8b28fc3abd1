"""The generate stage, which renders a video of a route, optionally conditioned on a prompt."""

from stages.generate.report import BatchReport, GenerateReport
from stages.generate.routing import Trip
from stages.generate.settings import GenerateSettings
from stages.generate.stage import run, run_many

__all__ = ["BatchReport", "GenerateReport", "GenerateSettings", "Trip", "run", "run_many"]
