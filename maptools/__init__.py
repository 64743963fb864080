"""Maptools compiles a trained CNN (ONNX) for a tiled compute-in-memory chip.

The public API is the names here, those of `maptools.core`, the messages in `maptools.v1`, and
the stage functions that docs/python.md lists.
"""

import sys
from typing import TYPE_CHECKING, Any

from maptools import calibrate, sim, verbs
from maptools.bindings import codegen
from maptools.bringup import diff, relocate, strip
from maptools.core import Artifact, load, load_chip
from maptools.core.errors import MaptoolsError
from maptools.data.samples import ImageOptions
from maptools.export import export
from maptools.pipeline import compile
from maptools.sim import Simulator, compare, evaluate, run
from maptools.sweep import sweep
from maptools.verbs import convert, demo, inspect, report, verify
from maptools.verify import find_problems
from maptools.version import __version__

if TYPE_CHECKING:
    from maptools.client import Client

__all__ = [
    "Artifact",
    "Client",
    "ImageOptions",
    "MaptoolsError",
    "Simulator",
    "__version__",
    "codegen",
    "compare",
    "compile",
    "convert",
    "demo",
    "diff",
    "evaluate",
    "export",
    "find_problems",
    "inspect",
    "load",
    "load_chip",
    "relocate",
    "report",
    "run",
    "strip",
    "sweep",
    "verify",
]

sim.calibrate = calibrate.calibrate
Artifact._repr_html_ = verbs.notebook_html

# These functions take the place of their subpackages as attributes here. Each shares its
# subpackage's namespace, so that `maptools.report.page` is found, whenever it is imported.
for _function in (export, report, sweep, verify):
    _function.__dict__ = vars(sys.modules[f"{__name__}.{_function.__name__}"])


def __getattr__(name: str) -> Any:
    # Only users of a server pay for importing grpc.
    if name == "Client":
        from maptools.client import Client

        return Client
    raise AttributeError(f"module 'maptools' has no attribute {name!r}")
