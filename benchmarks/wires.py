"""The error of folding wire resistance into the weights, against an exact nodal solution.

uv run --with scipy python -m benchmarks.wires
"""

import numpy as np
from scipy.sparse import csc_matrix
from scipy.sparse.linalg import splu

from benchmarks.accuracy import print_table
from maptools.sim.analog.wires import effective_conductances
from tests.sim.analog.circuits import circuit

# Rows, columns, and a segment's resistance over a cell's lowest.
CASES = [(1152, 256, 1.75e-6), *((128, 128, ratio) for ratio in (1e-5, 1e-4, 1e-3, 1e-2))]


def solved(cells, resistance, bits):
    entries, drivers, adcs = circuit(cells, resistance)
    fed = np.zeros((2 * cells.size, len(bits)))
    fed[drivers] = bits.T / resistance
    return splu(csc_matrix(entries)).solve(fed)[adcs].T / resistance


def row(rows, columns, resistance):
    rng = np.random.default_rng(0)
    weights, bits = rng.normal(0, 1 / 3, (rows, columns)).clip(-1, 1), rng.integers(0, 2, (8, rows))
    pair = 0.01 + 0.99 * np.maximum([weights, -weights], 0)
    exact = np.subtract(*(solved(cells, resistance, bits) for cells in pair))
    ours = bits @ np.subtract(*effective_conductances(pair.swapaxes(1, 2), resistance)).T
    ideal = bits @ np.subtract(*pair)
    shares = (np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in ((exact, ideal), (ours, exact)))
    return [f"{rows}×{columns}", f"{resistance:g}", *(f"{100 * share:.2g}%" for share in shares)]


if __name__ == "__main__":
    print_table(["Array", "Segment ÷ cell", "Effect", "Our error"], [row(*case) for case in CASES])
