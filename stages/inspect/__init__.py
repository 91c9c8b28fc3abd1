"""The inspect stage: the contents of a database as a summary, a GeoJSON layer or an HTML page."""

from stages.inspect.settings import InspectSettings
from stages.inspect.stage import geojson, run
from stages.inspect.summary import InspectReport

__all__ = ["InspectReport", "InspectSettings", "geojson", "run"]
