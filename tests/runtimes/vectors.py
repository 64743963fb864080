"""The committed conformance vectors."""

import json

import pytest

from tests.networks import ROOT

FOLDER = ROOT / "runtimes" / "conformance" / "vectors"
MANIFEST = json.loads((FOLDER / "manifest.json").read_text())
VECTORS, REFUSED = MANIFEST["vectors"], MANIFEST["refused"]
ADC_VECTORS, UNSOUND = MANIFEST["adc_vectors"], MANIFEST["unsound"]


def each(argument, entries):
    return pytest.mark.parametrize(argument, entries, ids=lambda entry: entry["name"])


each_vector, each_refusal = each("vector", VECTORS), each("refusal", REFUSED)


def artifact_path(name):
    return FOLDER / name / "artifact.pb"


def stored_tile_values(vector):
    return json.loads((FOLDER / MANIFEST["tile_values"][vector["name"]]).read_text())


def content(entry):
    return (FOLDER / entry["file"]).read_bytes()
