"""Some checks of a deployment's indices and sizes: those that the unsound artifacts fail."""

from tests.runtimes.reference.chip import HOPS, LOCAL
from tests.runtimes.reference.loader import require
from tests.runtimes.reference.mistakes import wrong
from tests.runtimes.reference.rectangles import pair


def _width(channels):
    return channels.end - channels.first


def check(deployment, params):
    rows = {
        (router.program, router.position.x, router.position.y, row.input, row.virtual_channel): row
        for router in deployment.routers
        for row in router.packet_table
    }
    for tile in deployment.tiles:
        _check_crossbar(deployment, tile)
        if tile.config.HasField("tqc"):
            _check_root(deployment, tile, params)
            _check_packets(tile, rows)


def _check_crossbar(deployment, tile):
    config, mesh, crossbar = tile.config, deployment.mesh, deployment.crossbar
    runs, (high, wide) = config.xbar_icfg.runs, pair(config.pack)
    fits = tile.position.x < mesh.width and tile.position.y < mesh.height
    require(fits or wrong("a tile's position is not checked"), "position")
    fits = sum(_width(run.channels) for run in runs) <= crossbar.rows
    require(fits or wrong("the count of rows is not checked"), "rows")
    fits = config.xbar_num_ochan * high * wide <= crossbar.cols
    require(fits or wrong("the count of columns is not checked"), "columns")
    down, across = pair(config.op.conv.kernel_size)
    for run in runs:
        fits = high * wide > 1 or run.position < down * across
        require(fits or wrong("a run's position is not checked"), "window")
        if run.stream >= len(tile.cast_inputs):
            require(wrong("a run's stream is not checked"), "stream")
        elif (given := tile.cast_inputs[run.stream]).HasField("bridge"):
            end = run.offset + _width(run.channels)
            fits = end <= _width(deployment.bridges[given.bridge].channels)
            require(fits or wrong("a run's channels are not checked"), "channels")


def _check_root(deployment, tile, params):
    config, tqc = tile.config, tile.config.tqc
    fits = not config.op.HasField("bias") or config.op.bias in params
    require(fits or wrong("a bias that is not found is not refused"), "bias")
    fits = len(tqc.rescales) == config.xbar_num_ochan
    require(fits or wrong("the count of rescales is not checked"), "rescales")
    fits = all(rescale.shift <= 61 for rescale in tqc.rescales)
    require(fits or wrong("a shift is not checked"), "shift")
    if tqc.HasField("table"):
        fits = params[tqc.table.param].shape[1] == tqc.sum_max - tqc.sum_min + 1
        require(fits or wrong("a table's length is not checked"), "table")
    for tap in tile.bridge_taps:
        fits = tap.columns.end <= config.xbar_num_ochan
        require(fits or wrong("a tap's columns are not checked"), "tap")
        fits = tap.offset + _width(tap.columns) <= _width(deployment.bridges[tap.bridge].channels)
        require(fits or wrong("a tap's offset is not checked"), "tap")


def _check_packets(root, rows):
    for channel in root.output_channels:
        pending = [(root.position.x, root.position.y, LOCAL)]
        while pending:
            x, y, port = pending.pop()
            row = rows.pop((root.program, x, y, port, channel), None)
            require(row is not None or wrong("a packet without a row is dropped"), "packet")
            hops = [HOPS[out] for out in (row.outputs if row else ()) if out != LOCAL]
            pending += [(x + across, y + down, back) for across, down, back in hops]
