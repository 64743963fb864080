"""The images of the whole chip and of its routers."""

import struct
from collections.abc import Iterable

from maptools.export import layout
from maptools.export.layout import Fields, Images, Place
from maptools.sim.analog.encoding import Encoding
from maptools.v1.array_pb2 import WEIGHT_SIGN_SIGNED
from maptools.v1.deployment_pb2 import Deployment, Router
from maptools.v1.geometry_pb2 import Port
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_HOST, Bridge
from maptools.v1.partition_pb2 import Program


def places_of(deployment: Deployment) -> list[Place]:
    """Return those with a tile or with a router that has work, by program and then row by row."""
    places = {*map(Place.of, deployment.tiles), *map(Place.of, deployment.routers)}
    return sorted(places, key=lambda place: (place.program, place.y, place.x))


def chip_images(deployment: Deployment) -> Images:
    places, tiles = places_of(deployment), set(map(Place.of, deployment.tiles))
    programs = list(deployment.programs) or [Program()]
    chip = dict.fromkeys(layout.CHIP.fields, 0) | {
        "version": layout.VERSION,
        "mesh_width": deployment.mesh.width,
        "mesh_height": deployment.mesh.height,
        "programs": len(programs),
        "batch": deployment.batch,
        "places": len(places),
        "bridges": len(deployment.bridges),
        "crossbar_rows": deployment.crossbar.rows,
        "crossbar_columns": deployment.crossbar.cols,
        **(_arithmetic(deployment) if deployment.HasField("precision") else {}),
    }
    records: dict[layout.Record, Iterable[Fields]] = {
        layout.CHIP: [chip],
        layout.PROGRAM: ({"chip": one.chip, "phase": one.phase} for one in programs),
        layout.PLACE: ({**place._asdict(), "has_tile": place in tiles} for place in places),
        layout.BRIDGE: map(_bridge, deployment.bridges),
    }
    return {record: record.image(lines) for record, lines in records.items()}


def router_images(router: Router) -> Images:
    merge = router.merge
    head = {
        "routes": len(router.packet_table),
        "merge_inputs": _mask(merge.inputs),
        "merge_output": _mask([merge.output] if router.HasField("merge") else []),
    }
    routes = (
        {
            "input": _mask([row.input]),
            "virtual_channel": row.virtual_channel,
            "outputs": _mask(row.outputs),
        }
        for row in router.packet_table
    )
    return {layout.ROUTER: layout.ROUTER.image([head]), layout.ROUTE: layout.ROUTE.image(routes)}


def _mask(ports: Iterable[int]) -> int:
    return sum(1 << port - Port.PORT_LOCAL for port in set(ports))


def _arithmetic(deployment: Deployment) -> Fields:
    encoding = Encoding(deployment, is_unsigned=False)
    widths = "weight_bits", "activation_bits", "accumulator_bits", "adc_bits"
    of_array = (
        *("arrays", "converted_arrays", "cell_bits", "slices", "input_bits", "conversions"),
        *("subarray_rows", "subarray_columns"),
    )
    high, low = struct.unpack(">II", struct.pack(">d", encoding.leak))
    return {
        **{name: getattr(deployment.precision, name) for name in widths},
        **{name: getattr(encoding.layout, name) for name in of_array},
        "sign": deployment.array.sign or WEIGHT_SIGN_SIGNED,
        "leak_high": high,
        "leak_low": low,
    }


def _bridge(bridge: Bridge) -> Fields:
    return {
        "to_host": bridge.direction == BRIDGE_DIRECTION_TO_HOST,
        "segment": bridge.segment,
        "cut": bridge.cut,
        "images": bridge.view.images,
        "height": bridge.view.shape.height,
        "width": bridge.view.shape.width,
        "channels": bridge.channels.end - bridge.channels.first,
        "first_channel": bridge.channels.first,
        "min": bridge.quant.min,
        "max": bridge.quant.max,
    }
