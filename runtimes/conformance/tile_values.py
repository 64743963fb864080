"""A vector's values on each tile: the golden streams of an export, gathered in one file."""

import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import maptools
from maptools.core.errors import DataWarning
from runtimes.conformance.recipe import Frame


def tile_values(artifact: maptools.Artifact, frame: Frame, has_adcs: bool) -> dict[str, Any]:
    """Return each place's tile and streams. A stream is a list of the export's lines."""
    parts, arithmetic = ("codes", "adc") if has_adcs else ("golden", "exact")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        manifest = maptools.export(
            artifact, folder, parts=parts, inputs=frame, arithmetic=arithmetic
        )
        tiles = {place: {"id": tile["id"]} for place, tile in manifest["tiles"].items()}
        for name, image in manifest["files"].items():
            path = Path(folder, name)
            if path.parent.name in tiles:
                half = 2 ** (image["bits"] - 1) * image["signed"]
                tiles[path.parent.name][path.stem] = [
                    [(int(word, 16) ^ half) - half for word in line.split()]
                    for line in path.read_text().splitlines()
                ]
    return tiles


def as_json(tiles: dict[str, Any]) -> bytes:
    """Give each stream a line."""
    text = json.dumps(tiles, separators=(",", ":")).replace('],"', '],\n "').replace("},", "},\n")
    return f"{text}\n".encode()
