"""How a vector is described."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from maptools import Artifact
from maptools.core.storage import INLINE_LIMIT
from maptools.core.tensors import Array
from maptools.v1.mapping_pb2 import Mapping
from tests.onnx_models import Model

Frame = dict[str, Array]

SNAKE = {"place": "reverse-s", "route": "xy"}
UNSIGNED = {"set": {"precision.unsigned_activations": True}}


class LayerPlan(NamedTuple):
    """The ClusterPlan of each of a layer's clusters."""

    pack: tuple[int, int] = (1, 1)
    row_cuts: Sequence[int] = ()
    column_cuts: Sequence[int] = ()


class Recipe(NamedTuple):
    # Its name and its docstring go into the manifest.
    build: Callable[[Model], list[str]]
    # Keywords of maptools.compile.
    options: dict[str, Any]
    # Changes the result. After `stop_after`, compiling then resumes.
    edit: Callable[[Mapping], None] | None = None
    inline_limit: int = INLINE_LIMIT
    # One for each layer, in place of the planner's choice.
    plans: Sequence[LayerPlan] = ()
    # Puts numbers of its own into the stripped artifact, and returns the frame for them.
    craft: Callable[[Artifact], Frame] | None = None


def strip(mapping: Mapping) -> None:
    for field, _ in mapping.ListFields():
        if field.name not in ("format_version", "required_features", "host_graph", "deployment"):
            mapping.ClearField(field.name)
