"""The test models: full-size networks kept as skeletons, edge cases and the digits model."""

import gzip
import os
import zlib
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[1]
SKELETONS = ROOT / "tests" / "models" / "networks"
# The CNNs. The transformer has tests of its own.
NETWORKS = sorted({path.stem for path in SKELETONS.glob("*.skel")} - {"deit_tiny"})
EDGE = ROOT / "tests" / "models" / "edge"
EDGE_CASES = sorted(EDGE.glob("*.onnx"))
FOREIGN = ROOT / "tests" / "models" / "foreign"
DIGITS = ROOT / "maptools" / "demo_data"


def network(name):
    """Return the path of a network with seeded weights, writing it to build/models once."""
    path = ROOT / "build" / "models" / f"{name}.onnx"
    if not path.exists():
        model = onnx.load_model_from_string(
            gzip.decompress((SKELETONS / f"{name}.skel").read_bytes())
        )
        for tensor in model.graph.initializer:
            if tensor.doc_string.startswith("fill "):
                tensor.raw_data = _draw(tensor).astype("<f4").tobytes()
                tensor.ClearField("doc_string")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.tmp")
        draft.write_bytes(model.SerializeToString())
        draft.replace(path)
    return path


def _draw(tensor):
    _, kind, first, second = tensor.doc_string.split()
    rng = np.random.default_rng([0, zlib.crc32(tensor.name.encode())])
    if kind == "normal":
        values = rng.standard_normal(tuple(tensor.dims), dtype=np.float32) * float(second)
    else:
        values = rng.random(tuple(tensor.dims), dtype=np.float32) * (float(second) - float(first))
    return values + float(first)
