"""The analyze stage: rate, latency, buffer sizes, energy and area of the device."""

from maptools.analysis.stage import Analyzed, analyze, sustained_rate

__all__ = ["Analyzed", "analyze", "sustained_rate"]
