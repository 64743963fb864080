"""One device segment: its tiles' inputs, the two networks, and the taps."""

import numpy as np

from maptools.v1 import geometry_pb2 as ports
from tests.runtimes.reference import adc, crossbar, rectangles, steps
from tests.runtimes.reference.mistakes import (
    IN_FLOAT32,
    need,
    saturate,
    signed_widths,
    step,
    unsigned_widths,
    wrap,
    wrong,
)

LOCAL = ports.PORT_LOCAL
# A step across and down, and the port by which it arrives.
HOPS = {
    ports.PORT_WEST: (-1, 0, ports.PORT_EAST),
    ports.PORT_EAST: (1, 0, ports.PORT_WEST),
    ports.PORT_NORTH: (0, -1, ports.PORT_SOUTH),
    ports.PORT_SOUTH: (0, 1, ports.PORT_NORTH),
}

_merged = step("a merged sum", signed_widths(16, 18, 20, 22, 24, 26, 28) | IN_FLOAT32)
_cut_sum = step("a partial sum on a bridge", signed_widths(16, 24) | IN_FLOAT32)
_channel = step("a virtual channel", unsigned_widths(2, 4, 8))
_coordinate = step("a coordinate on the mesh", unsigned_widths(3, 4))


def _place(part):
    return _coordinate(part.position.x), _coordinate(part.position.y)


class Segment:
    """`streams` holds the bridges by id, and `seen` gets each tile's values by its place."""

    def __init__(self, deployment, params, number, has_adcs, streams, seen):
        self.deployment, self.params, self.has_adcs = deployment, params, has_adcs
        self.streams, self.seen, self.arrived = streams, seen, {}
        self.tiles = [tile for tile in deployment.tiles if tile.segment == number]
        self.tile_at = {_place(tile): tile for tile in self.tiles}
        self._write_routers(self.tiles[0].program if self.tiles else 0)

    def _write_routers(self, program):
        programs, self.routes, self.merges = self.deployment.programs, {}, {}
        for router in self.deployment.routers:
            is_own = router.program == program or wrong("routers ignore their program")
            if programs and wrong("a chip is not cleared between phases"):
                same_chip = programs[router.program].chip == programs[program].chip
                is_own = same_chip and router.program <= program
            if wrong("a router without a tile is not written"):
                is_own = is_own and any(
                    t.position == router.position for t in self.deployment.tiles
                )
            if not is_own:
                continue
            for row in router.packet_table:
                self.routes[self._route_key(_place(router), row.input, row.virtual_channel)] = row
            if router.HasField("merge"):
                self.merges[_place(router)] = router.merge

    def _route_key(self, place, port, channel):
        return place, 0 if wrong("a router ignores the input port") else port, _channel(channel)

    def run(self):
        for tile in self.tiles:
            merge = self.merges.get(_place(tile))
            if merge is None or merge.output == LOCAL:
                self._run_cluster(tile)

    def _note(self, tile, name, values):
        place = f"p{tile.program}_x{tile.position.x}_y{tile.position.y}"
        self.seen.setdefault(place, {})[name] = values.reshape(-1, values.shape[-1])

    def _picture(self, tile, number, size, wanted):
        """Return the whole picture of an input, with zeros outside the rectangle `wanted`."""
        given = [*tile.cast_inputs, tile.gather_input][number]
        parts = [(part, rectangles.ranges(part.pixels)) for part in given.assembled.parts]
        if wrong("an assembled input has two parts at most"):
            parts = parts[:2]
        if wrong("an assembled input has four parts at most"):
            parts = parts[:4]
        picture, brought = None, np.zeros((1, size.height, size.width), int)
        for part, pixels in parts or [(given, rectangles.whole(size))]:
            if part.HasField("bridge"):
                corner = [axis.start for axis in pixels]
                origin = corner if wrong("a part takes a bridge's first pixels") else (0, 0)
                values = rectangles.crop(self.streams[part.bridge], pixels, origin)
            else:
                values = self.arrived.get((_place(tile), _channel(part.virtual_channel)))
            need(values is not None and values.shape[1:3] == tuple(map(len, pixels)), "pixels")
            if picture is None:
                picture = np.zeros((len(values), *brought.shape[1:], values.shape[-1]), np.int64)
            rectangles.crop(picture, pixels)[:] = values
            rectangles.crop(brought, pixels)[:] += 1
        count = len(wanted[0]) * len(wanted[1])
        need(rectangles.crop(brought, wanted).all() and brought.sum() == count, "a rectangle")
        picture = self._reading(tile, number, picture)
        self._note(tile, f"input{number}", rectangles.crop(picture, wanted))
        return picture

    def _reading(self, tile, number, values):
        bits, is_unsigned = (
            self.deployment.precision.activation_bits,
            tile.cast_inputs[0].is_unsigned,
        )
        if number == len(tile.cast_inputs):
            if not wrong("the gather input is read like the cast inputs"):
                is_unsigned = tile.gather_input.is_unsigned
            is_unsigned &= not wrong("the gather input is always signed")
        else:
            is_unsigned &= not wrong("cast inputs are always signed")
            is_unsigned &= not (number and wrong("only the first cast input can be unsigned"))
            if wrong("the chip's unsigned_activations makes every cast input unsigned"):
                is_unsigned = self.deployment.precision.unsigned_activations
            if tile.config.HasField("tqc") and wrong("cast inputs are read like the output"):
                is_unsigned = tile.config.tqc.output_max >= 2 ** (bits - 1)
        if bits < 8 and wrong("a tile does not sign-extend narrow values"):
            is_unsigned = True
        return values % 2**bits if is_unsigned else wrap(values, bits)

    def _sums(self, tile, root, summed):
        """Return whole packs: the tile's own sums, and those of all that merge into it."""
        config, conv = tile.config, tile.config.op.conv
        if tile is not root and wrong("a tile that is no root takes its region for the summed one"):
            need(rectangles.region(config) == summed, "the sums of other pixels")
        read = rectangles.read(conv, summed)
        pictures = [
            self._picture(tile, number, conv.input_size, read)
            for number in range(len(tile.cast_inputs))
        ]
        rows, cells = crossbar.drives(config, pictures, summed), crossbar.cells(config, self.params)
        if self.has_adcs and not wrong("ADCs are exact"):
            source = root if wrong("a cluster uses its root's ADC steps") else tile
            sums, codes = adc.converted_sums(self.deployment, source, rows, cells)
            self._note(tile, "codes", codes)
        else:
            sums = crossbar.exact_sums(rows, cells)
        sums = crossbar.partial_sum(sums)
        if wrong("a tile's own sums saturate to accumulator_bits"):
            sums = saturate(sums, self.deployment.precision.accumulator_bits)
        if tile is not root and wrong("every tile adds the bias"):
            bias = self.params.get(root.config.op.bias, np.zeros(1, int))
            sums = sums + np.resize(bias[config.xbar_ocfg.first :], sums.shape[-1])
        self._note(tile, "sums", sums)
        (x, y), merge = _place(tile), self.merges.get(_place(tile))
        senders = [port for port in (merge.inputs if merge else ()) if port != LOCAL]
        if wrong("a merge router adds one neighbour"):
            senders = senders[:1]
        if wrong("a merge router adds two neighbours"):
            senders = senders[:2]
        if tile is not root and wrong("only the root's merge router adds"):
            senders = []
        for port in senders:
            across, down, back = HOPS[port]
            place = x + across, y + down
            is_sent = place in self.merges and self.merges[place].output == back
            need(is_sent and place in self.tile_at, "partial sums")
            theirs = self._sums(self.tile_at[place], root, summed)
            self._note(tile, "from_" + ports.Port.Name(port)[5:].lower(), theirs)
            sums = _merged(sums + theirs)
        if senders:
            self._note(tile, "merged", sums)
        return sums

    def _run_cluster(self, root):
        config, precision = root.config, self.deployment.precision
        need(config.HasField("tqc") or root.HasField("sums_output"), "a root")
        summed = rectangles.summed(config)
        sums = crossbar.unpacked(config, self._sums(root, root, summed), summed)
        is_middle = root.HasField("sums_input") and root.HasField("sums_output")
        if root.HasField("sums_input") and not wrong("sums_input is ignored"):
            is_dropped = is_middle and wrong("a middle piece hands on only its own sums")
            sums = sums + self.streams[root.sums_input] * (not is_dropped)
        if root.HasField("sums_output"):
            if not wrong("partial sums on a bridge ignore accumulator_bits"):
                sums = saturate(sums, precision.accumulator_bits)
            if wrong("partial sums on a bridge are not sign-extended"):
                sums = sums % 2**precision.accumulator_bits
            self.streams[root.sums_output] = wrap(_cut_sum(sums), 32)
            return
        gather = None
        if root.HasField("gather_input"):
            size, number = config.op.conv.output_size, len(root.cast_inputs)
            gather = rectangles.crop(self._picture(root, number, size, summed), summed)
            if wrong("every image adds the first gather image"):
                gather = gather[:1]
        values = steps.output(config, sums, gather, summed, self.params, precision)
        self._note(root, "output", values)
        sent = rectangles.sent(config)
        self._tap(root, values, sent)
        self._send(root, values, sent)

    def _tap(self, root, values, sent):
        taps = root.bridge_taps
        if wrong("only a tile's first tap is used"):
            taps = taps[:1]
        if wrong("only a tile's first two taps are used"):
            taps = taps[:2]
        if root.output_channels and wrong("a root that sends on the mesh has no taps"):
            taps = []
        for tap in taps:
            bridge, count = self.deployment.bridges[tap.bridge], tap.columns.end - tap.columns.first
            view, channels = bridge.view, bridge.channels.end - bridge.channels.first
            shape = view.images, view.shape.height, view.shape.width, channels
            stream = self.streams.setdefault(tap.bridge, np.zeros(shape, np.int64))
            first, offset = tap.columns.first, tap.offset
            if wrong("a tap ignores columns.first"):
                first = 0
            if wrong("a tap's columns count in the layer"):
                first -= root.config.xbar_ocfg.first
            if wrong("a tap ignores its offset"):
                offset = 0
            if wrong("a tap's offset is that of the tile's column 0"):
                offset += first
            if wrong("a tap's offset is its channel in the layer"):
                offset = root.config.xbar_ocfg.first + first
            if wrong("a tap's offset counts in the tensor"):
                offset -= bridge.channels.first
            if wrong("a tap runs to the tile's last column"):
                count = values.shape[-1] - first
            own = np.arange(count)
            taken = values.take(first + own, axis=-1, mode="wrap")
            rectangles.crop(stream, sent)[..., (offset + own) % channels] = taken

    def _send(self, root, values, sent):
        channels = root.output_channels
        if wrong("a root sends on its first channel only"):
            channels = channels[:1]
        for at, channel in enumerate(channels):
            packet = values
            if root.output_pixels and not wrong("output_pixels are ignored"):
                pixels = root.output_pixels[0 if wrong("all channels get one rectangle") else at]
                origin = [axis.start for axis in sent]
                if wrong("output_pixels count from the region's corner"):
                    origin = 0, 0
                packet = rectangles.crop(values, rectangles.ranges(pixels), origin)
            pending, hops = [(_place(root), LOCAL)], 0
            while pending:
                (x, y), port = pending.pop()
                row, hops = self.routes.get(self._route_key((x, y), port, channel)), hops + 1
                need(row is not None and hops < 1000, "a way for a packet")
                outputs = row.outputs
                if wrong("a packet is copied to one port"):
                    outputs = outputs[:1]
                if wrong("a packet is copied to two ports"):
                    outputs = outputs[:2]
                if LOCAL in outputs and wrong("a packet ends at its first tile"):
                    outputs = [LOCAL]
                for out in outputs:
                    if out == LOCAL:
                        self.arrived[(x, y), _channel(channel)] = packet
                    else:
                        pending.append(((x + HOPS[out][0], y + HOPS[out][1]), HOPS[out][2]))
