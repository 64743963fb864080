"""Pages, drawings and tables of a mapping."""

from maptools.report.export import PARTS, write_report

__all__ = ["PARTS", "write_report"]
