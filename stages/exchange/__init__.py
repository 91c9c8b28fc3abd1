"""Import and export of the directory of posed frames that the paper's authors use."""

from stages.exchange.exporter import Area
from stages.exchange.format import PosedFolder
from stages.exchange.stage import ExchangeReport, ImportSettings, export_folder, import_folder

__all__ = ["Area", "ExchangeReport", "ImportSettings", "PosedFolder", "export_folder", "import_folder"]
