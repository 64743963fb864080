"""Sweeps: compiling every combination of some models and settings."""

from maptools.sweep.runner import sweep

__all__ = ["sweep"]
