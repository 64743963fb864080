"""Writing the parts of an export, and the manifest that lists them."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from maptools.core.artifact import Artifact, as_artifact
from maptools.core.chip import ChipSource
from maptools.core.errors import LimitError
from maptools.core.stage_table import require_stage
from maptools.data.feeds import Feeds, Frame, check_feeds
from maptools.data.ranges import measure, range_warnings
from maptools.data.warnings import issue
from maptools.export import headers, layout
from maptools.export.cells import subarray_levels
from maptools.export.chip_images import chip_images, places_of, router_images
from maptools.export.folder import FORMAT, MANIFEST, Draft, check_folder, drafted
from maptools.export.golden import GoldenStreams, code_bits
from maptools.export.hex_files import HexFiles
from maptools.export.layout import Images, Place
from maptools.export.packets import timed_packets, trace_lines
from maptools.export.request import ARITHMETICS, Request
from maptools.export.tile_images import tile_images
from maptools.sim.analog.crossbar import AnalogCrossbar
from maptools.sim.analog.encoding import Encoding
from maptools.sim.crossbar import Crossbar
from maptools.sim.device import Device
from maptools.sim.engine import Engine
from maptools.support.files import StrPath
from maptools.support.progress import Progress, silent
from maptools.support.units import counted
from maptools.v1.deployment_pb2 import Router
from maptools.v1.options_pb2 import Stage
from maptools.verify import check


def export(
    artifact: Artifact | StrPath,
    output: StrPath,
    *,
    parts: str | Iterable[str] | None = None,
    inputs: Feeds | None = None,
    arithmetic: str = "adc",
    tiles: Iterable[Sequence[int]] | None = None,
    chip: ChipSource | None = None,
    replace: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write a sound artifact's images, golden streams and packets to a folder; return its manifest.

    Without `parts` it writes all that it can, and the manifest's `notes` say what it could not.
    """
    check_folder(output, replace)
    opened = as_artifact(artifact)
    require_stage(opened.mapping, Stage.STAGE_DEPLOY, "to export it")
    check(opened, source=artifact)
    request = Request(opened.mapping, parts, inputs is not None, arithmetic, tiles, chip)
    frames = [] if inputs is None else check_feeds(opened.mapping.deployment.inputs, inputs)
    if frames:
        issue(range_warnings(opened, measure(frames)))
    with drafted(output, replace) as draft:
        return _Export(opened, request, draft, progress).write(frames)


class _Export:
    def __init__(
        self, artifact: Artifact, request: Request, draft: Draft, progress: Progress
    ) -> None:
        self._artifact, self._deployment = artifact, artifact.mapping.deployment
        self._request, self._draft, self._progress = request, draft, progress
        self._files = HexFiles(draft)

    @cached_property
    def _device(self) -> Device:
        return Device(self._deployment, self._artifact.params, partial(Crossbar, physical=True))

    def write(self, frames: Sequence[Frame]) -> dict[str, Any]:
        parts = self._request.parts
        if "routers" in parts or "tiles" in parts:
            self._write_config()
        if "cells" in parts:
            self._write_cells()
        golden = self._write_golden(frames) if "golden" in parts else None
        timing = self._write_packets() if "packets" in parts else None
        manifest = self._manifest(golden, timing)
        self._draft.append_text(MANIFEST, [json.dumps(manifest, indent=1)])
        return manifest

    def _write_config(self) -> None:
        deployment, parts = self._deployment, self._request.parts
        chip = chip_images(deployment)
        places: dict[Place, Images] = {place: {} for place in places_of(deployment)}
        if "routers" in parts:
            routers = {Place.of(router): router for router in deployment.routers}
            for place, images in places.items():
                images |= router_images(routers.get(place, Router()))
        if "tiles" in parts:
            for place, own in tile_images(self._device, deployment, self._artifact.params).items():
                places[place] |= own
        for folder, images in [("", chip), *((f"{place}/", own) for place, own in places.items())]:
            for record, words in images.items():
                self._files.add(f"config/{folder}{record.file}", words, 32)
        tensors = [bridge.view.tensor.name for bridge in deployment.bridges]
        header = headers.c_header(chip, places, tensors, self._request.parts)
        self._draft.append_text("maptools_config.h", header)
        self._draft.append_text("maptools_layout.vh", headers.verilog_header())

    def _write_cells(self) -> None:
        chosen = [one for one in self._device.crossbars() if self._is_chosen(one)]
        encoding, beyond = Encoding(self._deployment, is_unsigned=False), 0
        top = encoding.layout.top_level
        for done, crossbar in enumerate(chosen):
            self._progress("writing cells", done, len(chosen))
            for name, levels in subarray_levels(crossbar, encoding):
                path = f"cells/{Place.of(crossbar.tile)}/{name}"
                self._files.add(path, levels, 8, encoding.layout.is_signed)
                beyond += int(np.count_nonzero(np.abs(levels.astype(np.int16)) > top))
        if beyond:
            self._request.notes.append(
                f"the most negative weight puts {counted(beyond, 'cell')} one level beyond a "
                f"cell's top level of {top}; check that your cells can hold that"
            )

    def _is_chosen(self, crossbar: Crossbar) -> bool:
        return Place.of(crossbar.tile) in self._request.places

    def _write_golden(self, frames: Sequence[Frame]) -> dict[str, Any]:
        request, artifact = self._request, self._artifact.copy()
        artifact.mapping.ClearField("chip")
        if request.arithmetic == "analog" and request.chip:
            artifact.mapping.chip.CopyFrom(request.chip)
        engine = Engine(artifact, analog=request.arithmetic != "exact")
        streams = GoldenStreams(engine, self._files, request.places, "codes" in request.parts)
        for _ in engine.run(frames, streams, self._progress, "writing golden streams"):
            pass
        record = {
            "frames": len(frames),
            "arithmetic": ARITHMETICS.index(request.arithmetic),
            "code_bits": code_bits(self._deployment),
        }
        self._files.add(f"golden/{layout.GOLDEN.file}", layout.GOLDEN.image([record]), 32)
        gains = {
            str(Place.of(one.tile)): one.drift_gain
            for one in filter(self._is_chosen, engine.device.crossbars())
            if isinstance(one, AnalogCrossbar) and one.drift_gain != 1
        }
        return {"frames": len(frames), "arithmetic": request.arithmetic, "drift_gains": gains}

    def _write_packets(self) -> dict[str, Any] | None:
        chip = self._request.chip
        assert chip is not None
        try:
            packets = timed_packets(self._artifact.mapping, chip, self._progress)
        except LimitError as error:
            if self._request.is_named:
                raise LimitError(f"cannot export the part packets: {error.message}") from error
            self._request.leave_out("packets", error.message)
            return None
        self._draft.append_text("packets.csv", trace_lines(packets, chip.timing.link_hertz))
        timing = {field.name: value for field, value in chip.timing.ListFields()}
        return {"count": sum(len(flow.seconds) for flow in packets), "timing": timing}

    def _manifest(
        self, golden: dict[str, Any] | None, packets: dict[str, Any] | None
    ) -> dict[str, Any]:
        tiles = {
            str(Place.of(tile)): {
                "id": [tile.id.layer, tile.id.cluster, tile.id.block, tile.id.index],
                "weights": tile.config.op.conv.weights,
            }
            for tile in self._deployment.tiles
        }
        bridges = [
            {"tensor": bridge.view.tensor.name, "scales": list(bridge.quant.scales)}
            for bridge in self._deployment.bridges
        ]
        return {
            "format": FORMAT,
            "version": layout.VERSION,
            "parts": self._request.parts,
            "notes": self._request.notes,
            "golden": golden,
            "packets": packets,
            "tiles": tiles,
            "bridges": bridges,
            "files": {
                name: {"bytes": size, **self._files.listed.get(name, {})}
                for name, size in sorted(self._draft.sizes.items())
            },
        }
