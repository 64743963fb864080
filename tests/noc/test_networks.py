import pytest

import maptools
from maptools.noc import place, route
from maptools.v1.options_pb2 import EFFORT_LOW
from tests.networks import network
from tests.noc.cases import check, faulty_chip

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "options", "hop_load", "channels"),
    [
        ("resnet18", {}, 4_100_000, 2),
        ("vgg16", {}, 14_700_000, 2),
        ("squeezenet1_1", {"xbar": "576x128"}, 2_480_000, 2),
        ("resnet50", {}, 28_000_000, 4),
    ],
)
def test_the_defaults_come_close_to_the_bounds(name, options, hop_load, channels):
    summary = maptools.compile(network(name), stop_after="route", **options).mapping.summary
    assert summary.hop_load <= hop_load
    assert summary.peak_load == summary.peak_load_bound
    assert summary.virtual_channels <= channels


def test_resnet50_maps_between_faults():
    ctg = maptools.compile(network("resnet50"), stop_after="tile").mapping.ctg
    for seed in range(5):
        chip = faulty_chip(18, 18, 0.05, 0.02, seed)
        layout = place(ctg, chip, effort=EFFORT_LOW)
        summary = check(ctg, chip, layout, route(ctg, layout, chip))
        assert summary.hop_load < 1.6 * summary.hop_load_bound


@pytest.mark.parametrize(
    ("name", "options", "ratio"),
    [
        ("resnet18", {"xbar": "128x128", "fc": "device"}, 1.08),
        ("resnet50", {"xbar": "128x64", "streams_per_tile": 2}, 1.56),
    ],
)
def test_large_netlists_stay_near_the_bound(name, options, ratio):
    summary = maptools.compile(network(name), stop_after="route", **options).mapping.summary
    assert summary.hop_load <= ratio * summary.hop_load_bound
