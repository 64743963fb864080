"""The committed conformance vectors."""

import json

import pytest

from tests.networks import ROOT

FOLDER = ROOT / "runtimes" / "conformance" / "vectors"
MANIFEST = json.loads((FOLDER / "manifest.json").read_text())
VECTORS, REFUSED = MANIFEST["vectors"], MANIFEST["refused"]

each_vector = pytest.mark.parametrize("vector", VECTORS, ids=lambda entry: entry["name"])
each_refusal = pytest.mark.parametrize("refusal", REFUSED, ids=lambda entry: entry["name"])


def artifact_path(name):
    return FOLDER / name / "artifact.pb"


def content(entry):
    return (FOLDER / entry["file"]).read_bytes()
