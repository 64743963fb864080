"""The simulator. It executes a Deployment tile by tile, following the router tables."""

from maptools.sim.calibration import calibrate
from maptools.sim.comparison import compare
from maptools.sim.evaluation import evaluate
from maptools.sim.simulator import Simulator, run

__all__ = ["Simulator", "calibrate", "compare", "evaluate", "run"]
