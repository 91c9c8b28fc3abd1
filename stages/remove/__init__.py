"""The remove stage deletes photos from a database. docs/privacy.md describes it."""

from stages.remove.selection import PhotoReference, RemoveSettings
from stages.remove.stage import RemoveReport, run

__all__ = ["PhotoReference", "RemoveReport", "RemoveSettings", "run"]
