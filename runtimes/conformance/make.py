"""Add the conformance vectors that are missing: `python -m runtimes.conformance.make [FOLDER]`.

A vector that exists is never written again, as runtimes everywhere are held to it.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import maptools
from maptools.core.tensors import Array, numpy_dtype
from maptools.sim import Simulator
from maptools.support.files import atomic_write
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_DEVICE
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.replication_pb2 import ClusterPlan, Replication
from maptools.v1.tensor_pb2 import TensorInfo
from runtimes.conformance.models import RECIPES, Recipe
from tests.onnx_models import Model
from tests.replicated import compile_with_plan


def write(folder: Path, name: str, data: bytes) -> str:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / name) as file:
        file.write(data)
    return name


def replication(recipe: Recipe, mapping: Mapping) -> Replication:
    return Replication(
        clusters=[
            ClusterPlan(
                layer=layer.id,
                channels={"end": layer.config.conv.output_channels},
                pack={"height": plan.pack[0], "width": plan.pack[1]},
                row_cuts=plan.row_cuts,
                column_cuts=plan.column_cuts,
            )
            for layer, plan in zip(mapping.device_graph.operators, recipe.plans, strict=True)
        ]
    )


def compile_recipe(recipe: Recipe) -> maptools.Artifact:
    model = Model(opset=20)
    with tempfile.TemporaryDirectory() as scratch:
        path = model.save(Path(scratch, "model.onnx"), *recipe.build(model))
        options = {"quantize": 8, "random_calibration": True, **recipe.options}
        if recipe.plans:
            artifact = compile_with_plan(path, partial(replication, recipe), **options)
        else:
            artifact = maptools.compile(path, **options)
    if recipe.edit:
        recipe.edit(artifact.mapping)
    return maptools.compile(artifact) if "stop_after" in options else artifact


def frame_for(artifact: maptools.Artifact) -> dict[str, Array]:
    """Return noise, with values among it that saturate and values that lie halfway on a bridge."""
    rng, deployment = np.random.default_rng(1), artifact.mapping.deployment
    uncut = [bridge for bridge in deployment.bridges if not bridge.cut]
    scales = {bridge.view.tensor.name: bridge.quant.scales[0] for bridge in uncut}
    frame = {}
    for info in deployment.inputs:
        values = rng.standard_normal(tuple(info.shape.sizes))
        step = scales.get(info.name, 1.0)
        values.flat[::5] = (np.floor(values.flat[::5] / step) + 0.5) * step
        values.flat[::37] *= 6
        frame[info.name] = values.astype(numpy_dtype(info.data_type))
    return frame


def with_host_tensors_as_outputs(artifact: maptools.Artifact) -> maptools.Artifact:
    exposed = artifact.copy()
    outputs = exposed.mapping.deployment.outputs
    for segment in artifact.mapping.host_graph.segments:
        for info in [*segment.inputs, *segment.outputs]:
            if all(info.name != output.name for output in outputs):
                outputs.append(info)
    return exposed


def make_vector(name: str, recipe: Recipe, folder: Path) -> dict[str, Any]:
    artifact = compile_recipe(recipe)
    deployment, frame = artifact.mapping.deployment, frame_for(artifact)
    tensors, streams = Simulator(with_host_tensors_as_outputs(artifact)).trace(frame)
    tensors = {**frame, **tensors}

    def files(infos: Iterable[TensorInfo], stem: str) -> list[dict[str, str]]:
        return [
            {
                "name": info.name,
                "file": write(folder, f"{name}/{stem}{at}.bin", tensors[info.name].tobytes()),
            }
            for at, info in enumerate(infos)
        ]

    vector = {
        "name": name,
        "description": recipe.build.__doc__,
        "artifact": f"{name}/artifact.pb",
        "inputs": files(deployment.inputs, "input"),
        "outputs": files(deployment.outputs, "output"),
        "host_segments": [
            {
                "id": segment.id,
                "inputs": files(segment.inputs, f"host{segment.id}_input"),
                "outputs": files(segment.outputs, f"host{segment.id}_output"),
            }
            for segment in artifact.mapping.host_graph.segments
        ],
        "bridges": [
            {
                "id": bridge.id,
                "to": "device" if bridge.direction == BRIDGE_DIRECTION_TO_DEVICE else "host",
                "file": write(
                    folder,
                    f"{name}/bridge{bridge.id}.bin",
                    streams[f"bridge/{bridge.id}"].tobytes(),
                ),
            }
            for bridge in deployment.bridges
        ],
    }
    artifact.save(folder / name / "artifact.pb", recipe.inline_limit)
    return vector


def later_major(mapping: Mapping) -> None:
    """The major version is one that no reader knows."""
    mapping.format_version.major = 999


def unknown_feature(mapping: Mapping) -> None:
    """A required feature is one that no reader knows."""
    mapping.required_features.append("never_defined")


def altered_weights(mapping: Mapping) -> None:
    """One bit of the weights differs from what their digest covers."""
    blob = mapping.params.inline_data
    mapping.params.inline_data = bytes([blob[0] ^ 1]) + blob[1:]


def cut_short(mapping: Mapping) -> None:
    """The file ends before its params, and so still parses."""
    mapping.ClearField("params")


def param_out_of_bounds(mapping: Mapping) -> None:
    """A param's offset is so large that adding its size wraps in 64 bits."""
    mapping.params.tensors[0].offset = 2**64 - 64


def foreign_weights_file(mapping: Mapping) -> None:
    """The weights file is not named by its digest."""
    mapping.params.file_name = "../weights.bin"


DAMAGES: list[Callable[[Mapping], None]] = [
    later_major,
    unknown_feature,
    altered_weights,
    cut_short,
    param_out_of_bounds,
    foreign_weights_file,
]


def make_refusal(damage: Callable[[Mapping], None], folder: Path) -> dict[str, Any]:
    mapping = maptools.load(folder / "stripped" / "artifact.pb").to_message()
    damage(mapping)
    data = mapping.SerializeToString(deterministic=True)
    return {
        "name": damage.__name__,
        "description": damage.__doc__,
        "artifact": write(folder, f"refused/{damage.__name__}.pb", data),
    }


def add_missing(folder: Path) -> None:
    path = folder / "manifest.json"
    manifest = json.loads(path.read_text()) if path.exists() else {"vectors": [], "refused": []}
    known = {entry["name"] for entry in manifest["vectors"] + manifest["refused"]}
    manifest["vectors"] += [
        make_vector(name, recipe, folder) for name, recipe in RECIPES.items() if name not in known
    ]
    manifest["refused"] += [
        make_refusal(damage, folder) for damage in DAMAGES if damage.__name__ not in known
    ]
    write(folder, path.name, (json.dumps(manifest, indent=2) + "\n").encode())


if __name__ == "__main__":
    add_missing(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "vectors")
