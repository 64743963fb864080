"""Add the conformance vectors that are missing: `python -m runtimes.conformance.make [FOLDER]`.

A vector that exists is never written again, as runtimes everywhere are held to it.
"""

import json
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import maptools
from maptools.core.errors import DataWarning
from maptools.core.tensors import numpy_dtype
from maptools.sim import Simulator
from maptools.support.files import atomic_write
from maptools.tiling.clusters import Clusters
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_DEVICE
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.replication_pb2 import ClusterPlan, Replication
from maptools.v1.tensor_pb2 import TensorInfo
from runtimes.conformance import adcs, arithmetic, bridges, models, shapes
from runtimes.conformance.crafting import make_adcs_exact
from runtimes.conformance.recipe import Frame, Recipe, strip
from runtimes.conformance.refusals import DAMAGES, Files
from runtimes.conformance.tile_values import as_json, tile_values
from runtimes.conformance.unsound import BASE, FLAWS
from tests.onnx_models import Model
from tests.replicated import compile_with_plan

RECIPES = {
    "vectors": [*models.RECIPES, *arithmetic.RECIPES, *bridges.RECIPES, *shapes.RECIPES],
    "adc_vectors": adcs.RECIPES,
}


def write(folder: Path, name: str, data: bytes) -> str:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / name) as file:
        file.write(data)
    return name


def replication(recipe: Recipe, mapping: Mapping) -> Replication:
    plans = dict(zip(range(len(mapping.device_graph.operators)), recipe.plans, strict=True))
    return Replication(
        clusters=[
            ClusterPlan(
                layer=cluster.layer.id,
                channels={"first": cluster.first, "end": cluster.end},
                pack={"height": plan.pack[0], "width": plan.pack[1]},
                row_cuts=plan.row_cuts,
                column_cuts=plan.column_cuts,
            )
            for cluster in Clusters(mapping.device_graph, mapping.chip.crossbar.cols, 10**6).all
            for plan in [plans[cluster.layer.id]]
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


def frame_for(artifact: maptools.Artifact) -> Frame:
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


def make_vector(recipe: Recipe, folder: Path, has_adcs: bool) -> dict[str, Any]:
    name, artifact = recipe.build.__name__, compile_recipe(recipe)
    if recipe.craft:
        strip(artifact.mapping)
        if not has_adcs:
            make_adcs_exact(artifact)
    deployment, frame = artifact.mapping.deployment, (recipe.craft or frame_for)(artifact)
    maptools.verify(artifact)
    simulator = Simulator(with_host_tensors_as_outputs(artifact), analog=has_adcs)
    tensors, streams = simulator.trace(frame)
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


def make_refusal(
    damage: Callable[[Mapping], Files | None], folder: Path, key: str, base: str
) -> dict[str, Any]:
    mapping = maptools.load(folder / base / "artifact.pb").to_message()
    name, files = damage.__name__, damage(mapping) or {}
    for file, content in files.items():
        write(folder, f"{key}/{name}/{file}", content)
    path = f"{key}/{name}/artifact.pb" if files else f"{key}/{name}.pb"
    return {
        "name": name,
        "description": damage.__doc__,
        "artifact": write(folder, path, mapping.SerializeToString(deterministic=True)),
    }


def stored_frame(artifact: maptools.Artifact, vector: dict[str, Any], folder: Path) -> Frame:
    return {
        info.name: np.fromfile(folder / entry["file"], numpy_dtype(info.data_type)).reshape(
            info.shape.sizes
        )
        for info, entry in zip(artifact.mapping.deployment.inputs, vector["inputs"], strict=True)
    }


def make_tile_values(vector: dict[str, Any], folder: Path, has_adcs: bool) -> str:
    artifact = maptools.load(folder / vector["artifact"])
    tiles = tile_values(artifact, stored_frame(artifact, vector, folder), has_adcs)
    return write(folder, f"tile_values/{vector['name']}.json", as_json(tiles))


def add_missing(folder: Path) -> None:
    path = folder / "manifest.json"
    lists = "vectors", "refused", "adc_vectors", "unsound"
    manifest: dict[str, Any] = {key: [] for key in lists} | {"tile_values": {}}
    manifest |= json.loads(path.read_text()) if path.exists() else {}
    known = {entry["name"] for key in lists for entry in manifest[key]}
    for key, recipes in RECIPES.items():
        has_adcs = key == "adc_vectors"
        manifest[key] += [
            make_vector(recipe, folder, has_adcs)
            for recipe in recipes
            if recipe.build.__name__ not in known
        ]
        for vector in manifest[key]:
            if vector["name"] not in manifest["tile_values"]:
                manifest["tile_values"][vector["name"]] = make_tile_values(vector, folder, has_adcs)
    for key, base, damages in ("refused", "stripped", DAMAGES), ("unsound", BASE, FLAWS):
        manifest[key] += [
            make_refusal(damage, folder, key, base)
            for damage in damages
            if damage.__name__ not in known
        ]
    write(folder, path.name, (json.dumps(manifest, indent=2) + "\n").encode())


if __name__ == "__main__":
    warnings.simplefilter("ignore", DataWarning)  # frames are unusual on purpose
    add_missing(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "vectors")
