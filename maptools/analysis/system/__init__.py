"""The system around the chips: the host, its bus, the links between chips, and writing."""

from maptools.analysis.system.timeline import analyze_system

__all__ = ["analyze_system"]
