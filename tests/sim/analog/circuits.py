"""A row-driven array as a circuit, with a node at each end of each cell."""

import numpy as np


def circuit(cells, resistance):
    """Return its conductance matrix's entries, and the nodes next to the drivers and the ADCs."""
    across, down = np.arange(2 * cells.size).reshape(2, *cells.shape)
    entries = [(ends, ends, 1 / resistance) for ends in (across[:, 0], down[-1])]
    for ends, others, siemens in (
        (across, down, cells),
        (across[:, :-1], across[:, 1:], 1 / resistance),
        (down[:-1], down[1:], 1 / resistance),
    ):
        for one, other in ((ends, others), (others, ends)):
            entries += [(one, one, siemens), (one, other, -siemens)]
    flat = [[part.ravel() for part in np.broadcast_arrays(*entry)] for entry in entries]
    rows, columns, values = map(np.concatenate, zip(*flat, strict=True))
    return (values, (rows, columns)), across[:, 0], down[-1]


def nodal(cells, resistance):
    """Return the current [rows, columns] into each ADC, for one volt at each driver alone."""
    (values, places), drivers, adcs = circuit(cells, resistance)
    matrix, fed = np.zeros((2 * cells.size,) * 2), np.zeros((2 * cells.size, len(cells)))
    np.add.at(matrix, places, values)
    fed[drivers, np.arange(len(cells))] = 1 / resistance
    return np.linalg.solve(matrix, fed)[adcs].T / resistance
