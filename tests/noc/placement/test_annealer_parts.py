import random

import numpy as np
import pytest

from maptools.noc.mesh import MeshGraph
from maptools.noc.netlist import Netlist
from maptools.noc.placement.initial import start_layout
from maptools.noc.placement.legalizer import Legalizer
from maptools.noc.placement.markov_chain import MarkovChain, Problem
from maptools.noc.rng import new_rng
from tests.noc import cases
from tests.noc.cases import chip_of, faulty_chip, make_ctg, random_ctg


def parts(ctg, chip):
    mesh = MeshGraph(chip.mesh.width, chip.mesh.height, chip)
    return Netlist.of_programs(ctg)[0], mesh, mesh.live


@pytest.mark.parametrize("spanning_up_to", [0, 24])
@pytest.mark.parametrize("link_share", [0, 0.1])
def test_the_running_cost_equals_a_recount(spanning_up_to, link_share):
    ctg, chip = random_ctg(random.Random(0), 12, 6), faulty_chip(9, 8, 0.05, link_share, 0)
    netlist, mesh, live = parts(ctg, chip)
    problem, start = Problem(netlist, mesh, live), start_layout(netlist, mesh, live)
    chain = MarkovChain(problem, start, new_rng(0))
    chain.set_spanning_limit(spanning_up_to)
    chain.run(np.ones(len(problem.loads)), np.arange(problem.tiles, dtype=np.int32), 20_000)
    running = [array.tolist() for array in chain.placement]
    nodes = chain.nodes.tolist()
    chain.load(nodes)
    assert nodes != start
    assert live[nodes].all()
    assert running == [array.tolist() for array in chain.placement]
    connected = [
        mesh.is_connected([nodes[tile] for tile in cluster]) for cluster in netlist.clusters
    ]
    assert (chain.cluster_excess == 0).tolist() == connected


@pytest.mark.parametrize(("spanning_up_to", "excess"), [(0, 1), (24, 2)])
def test_only_the_steiner_tree_shares_the_node_at_a_junction(spanning_up_to, excess):
    problem = Problem(*parts(make_ctg([1] * 4, [(0, [1, 2, 3], 1)]), chip_of("3x3")))
    chain = MarkovChain(problem, [0, 2, 4, 7], new_rng(0))
    chain.set_spanning_limit(spanning_up_to)
    assert chain.excess_traffic() == excess


@pytest.mark.parametrize(("width", "height"), [(8, 8), (16, 4), (4, 16), (64, 1)])
def test_the_start_is_an_unbroken_curve(width, height):
    netlist, mesh, live = parts(cases.chain([1] * 64), chip_of(f"{width}x{height}"))
    nodes = start_layout(netlist, mesh, live)
    assert sorted(nodes) == list(range(64))
    assert all(mesh.is_connected(nodes[index : index + 2]) for index in range(63))


@pytest.mark.parametrize("seed", range(5))
def test_the_legalizer_gathers_clusters_from_a_random_layout_of_a_full_mesh(seed):
    netlist, mesh, live = parts(
        cases.chain([9, 4, 1, 2, 8] * 4), faulty_chip(10, 10, 0.04, 0.02, seed)
    )
    scattered = random.Random(seed).sample(np.flatnonzero(live).tolist(), 96)
    steps = []
    nodes = Legalizer(netlist, mesh, live, scattered, seed).run(1000, lambda *s: steps.append(s))
    assert steps[0][1] == 0 < steps[-1][1] <= steps[-1][2]
    assert sorted(nodes) == sorted(scattered)
    assert all(mesh.is_connected([nodes[tile] for tile in cluster]) for cluster in netlist.clusters)
