"""The index stage, which builds the spatial index of the photos."""

from stages.index.stage import IndexReport, run

__all__ = ["IndexReport", "run"]
