"""The Deployment's own settings, and its agreement with the stages that it was made from."""

from collections.abc import Sequence
from functools import cache

from maptools.core.chip import check_chip
from maptools.core.errors import ChipError
from maptools.v1.array_pb2 import PhysicalArray
from maptools.v1.chip_pb2 import AdcRange, Chip, Precision
from maptools.v1.ctg_pb2 import SourcePart, StreamSource
from maptools.v1.deployment_pb2 import (
    AssembledInput,
    DeployedTile,
    Deployment,
    InputPart,
    TileInput,
)
from maptools.v1.mapping_pb2 import Mapping
from maptools.verify.array import shape_of
from maptools.verify.connections import MERGE, carried_area, connection_label, inputs_of
from maptools.verify.integers import precision_of
from maptools.verify.mesh import Link, Place, place_of
from maptools.verify.pixels import Area, output_picture
from maptools.verify.problems import Problems, in_turn, presence, problem, same, same_lists
from maptools.verify.tables import Sender, Tables, tile_inputs
from maptools.verify.tiles import Tile, tile_label


def check_hardware(mapping: Mapping) -> Problems:
    """Check the Deployment's crossbar, precision and ADC steps, with or without a chip."""
    deployment, chip = mapping.deployment, mapping.chip
    quantized = deployment.HasField("precision")
    array = deployment.array if deployment.HasField("array") else None
    try:
        check_chip(Chip(crossbar=deployment.crossbar, precision=deployment.precision, array=array))
    except ChipError as error:
        yield problem("out_of_range", f"deployment.{error.field}", f"the deployment's {error}")
        return
    yield from _check_array(mapping)
    if mapping.HasField("chip"):
        label = "the deployment's crossbar"
        yield from same(
            deployment.crossbar, chip.crossbar, "deployment.crossbar", label, "the chip's"
        )
    for part in deployment.precision.DESCRIPTOR.fields if quantized else ():
        field, value = "deployment.precision", getattr(deployment.precision, part.name)
        is_width, wanted = part.name.endswith("_bits"), getattr(chip.precision, part.name)
        if is_width:
            yield from presence(deployment.precision, part.name, True, field, "the precision")
        # A chip may leave a width to the options.
        if wanted != value and (wanted if is_width else mapping.HasField("chip")):
            message = f"the deployment has {part.name} {value}, and the chip {wanted}"
            yield problem("mismatch", f"{field}.{part.name}", message)
    slices = shape_of(deployment).slices
    for index, tile in enumerate(deployment.tiles):
        field = f"deployment.tiles[{index}]"
        label = tile_label(tile)
        yield from presence(tile, "position", True, field, label)
        if not (tile.HasField("adc_step") or tile.adc_slice_steps or tile.adc_column_steps):
            continue
        if tile.HasField("adc_step") and not (quantized and tile.adc_step):
            message = f"{label} has an ADC step of 0, or one without integers"
            yield problem("out_of_range", f"{field}.adc_step", message)
        yield from _check_slice_steps(tile, slices, f"{field}.adc_slice_steps")
        field += ".adc_column_steps"
        yield from _check_column_steps(tile, deployment.precision, slices, field)


def _check_array(mapping: Mapping) -> Problems:
    deployment, field, label = mapping.deployment, "deployment.array", "the deployment's array"
    wanted = PhysicalArray()
    wanted.CopyFrom(mapping.chip.array if mapping.HasField("chip") else deployment.array)
    wanted.ClearField("device")
    wanted.ClearField("wires")
    has_one = (mapping.chip if mapping.HasField("chip") else deployment).HasField("array")
    is_needed = has_one and deployment.HasField("precision")
    yield from presence(deployment, "array", is_needed, "deployment", "the deployment")
    if is_needed:
        yield from same(deployment.array, wanted, field, label, "the chip's without its errors")


def _check_slice_steps(tile: DeployedTile, slices: int, field: str) -> Problems:
    steps, label = tile.adc_slice_steps[:], tile_label(tile)
    wanted = slices if slices > 1 and tile.HasField("adc_step") else 0
    if len(steps) != wanted:
        message = f"{label} has ADC steps for {len(steps)} slices, and needs {wanted}"
        yield problem("mismatch", field, message)
    elif steps and not (min(steps) and max(steps) == tile.adc_step):
        message = f"the slices of {label} need ADC steps from 1 up to its adc_step"
        yield problem("out_of_range", field, message)


def _check_column_steps(
    tile: DeployedTile, precision: Precision, slices: int, field: str
) -> Problems:
    steps, config, wanted = tile.adc_column_steps, tile.config, 0
    if precision.adc_range == AdcRange.ADC_RANGE_COLUMN and tile.HasField("adc_step"):
        pixels = config.pack.height * config.pack.width if config.HasField("pack") else 1
        wanted = slices * pixels * config.xbar_num_ochan
    # Release 1.0 writes none when it deploys again, and `adc_step` then serves all columns.
    if len(steps) not in (0, wanted):
        message = f"{tile_label(tile)} has ADC steps for {len(steps)} columns, and needs {wanted}"
        yield problem("mismatch", field, message)
    elif not all(steps[:]):
        yield problem("out_of_range", field, f"a column of {tile_label(tile)} has an ADC step of 0")


def check_copies(mapping: Mapping, places: Sequence[Place]) -> Problems:
    return in_turn(_check_settings(mapping), _check_tiles(mapping, places))


def _check_settings(mapping: Mapping) -> Problems:
    deployment, precision = mapping.deployment, precision_of(mapping)
    label = "the deployment's mesh"
    yield from same(deployment.mesh, mapping.layout.mesh, "deployment.mesh", label, "the layout's")
    quantized = precision is not None
    label = f"a {'quantized' if quantized else 'float'} deployment"
    yield from presence(deployment, "precision", quantized, "deployment", label)
    if precision is not None:
        field, label = "deployment.precision", "the deployment's precision"
        yield from same(deployment.precision, precision, field, label, "the quantization's")
    scheduler = "ctg" if mapping.ctg.programs else "device_graph"
    for name, owner in (
        ("inputs", "origin_graph"),
        ("outputs", "origin_graph"),
        ("programs", "ctg"),
        ("schedule", scheduler),
        ("bridges", scheduler),
    ):
        original = getattr(getattr(mapping, owner), name)
        yield from same_lists(getattr(deployment, name), original, f"deployment.{name}", owner)
    if len(deployment.tiles) != len(mapping.ctg.tiles):
        counts = f"{len(deployment.tiles)} tiles, and the CTG has {len(mapping.ctg.tiles)}"
        yield problem("mismatch", "deployment.tiles", f"the deployment has {counts}")


def _check_tiles(mapping: Mapping, places: Sequence[Place]) -> Problems:
    channels = {route.connection: route.virtual_channel for route in mapping.routing.routes}
    calibrated = mapping.HasField("adc_calibration")

    def deployed_part(part: SourcePart) -> InputPart:
        if part.HasField("bridge"):
            return InputPart(bridge=part.bridge, pixels=part.pixels)
        return InputPart(virtual_channel=channels[part.connection], pixels=part.pixels)

    def deployed(stream: StreamSource) -> TileInput:
        if stream.HasField("assembled"):
            parts = map(deployed_part, stream.assembled.parts)
            return TileInput(assembled=AssembledInput(parts=parts))
        if stream.HasField("bridge"):
            return TileInput(bridge=stream.bridge)
        return TileInput(virtual_channel=channels[stream.connection])

    @cache
    def agree(planned: bytes, own: bytes) -> bool:
        """Many tiles read the same streams."""
        stream = TileInput.FromString(own)
        # Marks are checked with the tables, which a stripped artifact has too.
        stream.is_unsigned = False
        return stream == deployed(StreamSource.FromString(planned))

    pairs = zip(mapping.deployment.tiles, mapping.ctg.tiles, strict=True)
    for index, (tile, logical) in enumerate(pairs):
        field, label = f"deployment.tiles[{index}]", tile_label(tile)
        if tile.id != logical.id:
            message = f"{label} is listed where the CTG has {tile_label(logical)}"
            yield problem("mismatch", f"{field}.id", message)
            continue
        if place_of(tile.position) != places[index]:
            message = f"{label} is not at its position in the layout, {places[index]}"
            yield problem("mismatch", f"{field}.position", message)
        if tile.segment != logical.segment:
            message = f"{label} is in segment {tile.segment}, and in {logical.segment} in the CTG"
            yield problem("mismatch", f"{field}.segment", message)
        for name in ("program", "sums_input", "sums_output"):
            if (own := _stated(tile, name)) != (planned := _stated(logical, name)):
                message = f"{label} has {name} {own}, and {planned} in the CTG"
                yield problem("mismatch", f"{field}.{name}", message)
        what = f"the config (steps, weights and channel ranges) of {label}"
        yield from same(tile.config, logical.config, f"{field}.config", what, "the CTG's")
        if tile.bridge_taps or logical.bridge_taps:
            taps, source = f"{field}.bridge_taps", f"{label} in the CTG"
            yield from same_lists(tile.bridge_taps, logical.bridge_taps, taps, source)
        wanted = {path: stream.SerializeToString() for _, path, stream in inputs_of(logical)}
        given = {path: stream.SerializeToString() for path, stream in tile_inputs(tile)}
        if given.keys() != wanted.keys() or not all(map(agree, wanted.values(), given.values())):
            message = f"{label} does not read the virtual channels, bridges and pixels it should"
            yield problem("mismatch", f"{field}.cast_inputs", message)
        stage = f"{'after' if calibrated else 'before'} ADC calibration, {label}"
        yield from presence(tile, "adc_step", calibrated, field, stage)


def _stated(tile: Tile, name: str) -> int | None:
    is_present = name == "program" or tile.HasField(name)  # type: ignore[arg-type]
    return getattr(tile, name) if is_present else None


def check_tables_follow_routes(
    mapping: Mapping, planned: Sequence[list[Link]], tables: Tables
) -> Problems:
    """Check sound tables against a sound routing, whose routes have the links `planned`."""
    deployment: Deployment = mapping.deployment
    unplanned = dict(tables.packet_links)
    for route, routed in zip(mapping.routing.routes, planned, strict=True):
        connection = mapping.ctg.connections[route.connection]
        if connection.kind == MERGE:
            links, missed = tables.merge_links[connection.targets[0]], []
        else:
            sender = Sender(connection.sources[0], route.virtual_channel)
            links = unplanned.pop(sender, [])
            if sender in tables.packet_links:
                yield from _check_pixels(sender, carried_area(connection, mapping.ctg), tables)
            readers = (deployment.tiles[index] for index in connection.targets)
            missed = [
                place_of(tile.position)
                for tile in readers
                if tables.heard(tile, sender.channel) != sender
            ]
        label = connection_label(connection)
        for place in missed[:1]:
            message = f"the router at {place} delivers another stream to its port than {label}"
            yield problem("wrong_table", "deployment.routers", message)
        if odd := set(links).symmetric_difference(routed):
            source, target = min(odd)
            message = (
                f"the router tables and the route of {label} disagree on the port "
                f"from {source} to {target}"
            )
            yield problem("mismatch", "deployment.routers", message)


def _check_pixels(sender: Sender, planned: Area, tables: Tables) -> Problems:
    root, listed = tables.tiles[sender.tile], tables.pixels.get(sender)
    sent = output_picture(root.config.op) if listed is None else Area.of(listed)
    if sent != planned:
        message = (
            f"{tile_label(root)} sends {sent} on virtual channel {sender.channel}, "
            f"and its connection carries {planned}"
        )
        yield problem("mismatch", f"deployment.tiles[{sender.tile}].output_pixels", message)
