"""Maptools compiles a trained CNN (ONNX) for a tiled compute-in-memory chip."""

from maptools.core import Artifact, load, load_chip
from maptools.core.errors import MaptoolsError
from maptools.pipeline import compile
from maptools.sim import run
from maptools.version import __version__

__all__ = ["Artifact", "MaptoolsError", "__version__", "compile", "load", "load_chip", "run"]
