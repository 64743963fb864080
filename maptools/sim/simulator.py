"""The simulator as users call it: arrays in, arrays out."""

from collections.abc import Sequence

import numpy as np

from maptools.core.age import Age, age_seconds
from maptools.core.artifact import Artifact, as_artifact
from maptools.core.errors import DataError
from maptools.core.tensors import Array
from maptools.data.feeds import Feeds, Frame, check_feeds
from maptools.data.ranges import measure, range_warnings
from maptools.data.warnings import issue
from maptools.sim.analog.ageing import age_warnings
from maptools.sim.checks import require
from maptools.sim.engine import Engine
from maptools.sim.observer import Observer
from maptools.sim.trace import Trace
from maptools.support.files import StrPath
from maptools.support.progress import Progress, silent
from maptools.support.units import counted


class Simulator:
    """Runs an artifact again and again, without programming the crossbars each time.

    With `analog`, inputs go through the chip's noisy cells and its ADCs. `age` implies that, and is
    the time since they were programmed: text such as "1d", a timedelta or a number of seconds.
    """

    def __init__(
        self, artifact: Artifact | StrPath, analog: bool = False, age: Age | None = None
    ) -> None:
        artifact = as_artifact(artifact)
        analog, seconds = analog or age is not None, 0 if age is None else age_seconds(age)
        self._engine = Engine(artifact, analog, seconds)
        issue(age_warnings(artifact.mapping, seconds))
        self._deployment = self._engine.deployment
        self._artifact = artifact
        self._analog = analog

    def __repr__(self) -> str:
        deployment = self._deployment
        exact = "integer" if deployment.HasField("precision") else "float"
        tiles = counted(len(deployment.tiles), "tile")
        inputs = ", ".join(f"{info.name!r} {list(info.shape.sizes)}" for info in deployment.inputs)
        mode = "analog" if self._analog else exact
        return f"<Simulator of {tiles}, {mode}, for {inputs or 'no input'}>"

    def run(self, inputs: Feeds, progress: Progress = silent) -> dict[str, Array]:
        """Return the model's outputs by name, for inputs by name or a lone array."""
        return self._joined(check_feeds(self._deployment.inputs, inputs), Observer(), progress)

    def trace(
        self, inputs: Feeds, tiles: bool = True, progress: Progress = silent
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the outputs, and the values on every bridge and, with `tiles`, at every tile."""
        frames = check_feeds(self._deployment.inputs, inputs)
        trace = Trace(self._engine.device, len(frames), tiles)
        return self._joined(frames, trace, progress), trace.arrays()

    def _joined(
        self, frames: Sequence[Frame], observer: Observer, progress: Progress
    ) -> dict[str, Array]:
        for info in self._deployment.outputs:
            if (
                len(frames) > 1
                and not info.HasField("batch_axis")
                and info.name not in self._artifact.params
            ):
                raise DataError(f"output {info.name!r} has no batch axis; run a batch of one")
        issue(range_warnings(self._artifact, measure(frames)))
        results = list(self._engine.run(frames, observer, progress, "simulate"))
        outputs = {}
        for info in self._deployment.outputs:
            parts = [result[info.name] for result in results]
            if len(parts) == 1 or not info.HasField("batch_axis"):
                outputs[info.name] = np.array(parts[0])
                continue
            has_axis = info.batch_axis < parts[0].ndim
            require(has_axis, f"output {info.name!r}", "has an impossible batch axis")
            try:
                outputs[info.name] = np.concatenate(parts, info.batch_axis)
            except ValueError as error:
                raise DataError(
                    f"output {info.name!r} has another shape for each frame; run a batch of one"
                ) from error
        return outputs


def run(
    artifact: Artifact | StrPath,
    inputs: Feeds,
    *,
    analog: bool = False,
    age: Age | None = None,
    progress: Progress = silent,
) -> dict[str, Array]:
    """Simulate the artifact. Return its outputs by name, for inputs by name or a lone array."""
    return Simulator(artifact, analog, age).run(inputs, progress)
