"""The order of the checks. Each runs only when all before it have found nothing."""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import chain
from typing import TypeVar

from google.protobuf.message import Message

from maptools.core import limits
from maptools.core.params import ModelParams
from maptools.support.progress import Progress
from maptools.v1.analysis_pb2 import Analysis
from maptools.v1.ctg_pb2 import CTG
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.operator_pb2 import OperatorConfig
from maptools.verify import rebuild
from maptools.verify.adc_steps import check_adc_steps
from maptools.verify.analysis import check_analysis, check_frame
from maptools.verify.assembly import check_assembly
from maptools.verify.branches import check_branches
from maptools.verify.buffers import check_least_sizes, check_shortfalls, check_sizes
from maptools.verify.clusters import check_clusters
from maptools.verify.connections import check_connections
from maptools.verify.costs import check_costs
from maptools.verify.coverage import check_coverage
from maptools.verify.cuts import check_cut_names, check_cut_values, check_cuts, check_kinds
from maptools.verify.dataflow import can_follow, nodes_of
from maptools.verify.deployment import check_copies, check_hardware, check_tables_follow_routes
from maptools.verify.device import check_bridges, check_wiring
from maptools.verify.element_order import check_element_orders
from maptools.verify.figures import check_features, check_summary
from maptools.verify.header import check_header, is_stripped
from maptools.verify.input_ranges import check_input_ranges
from maptools.verify.integers import check_integers, check_record, precision_of
from maptools.verify.joined import check_joined
from maptools.verify.latency import check_latency
from maptools.verify.mesh import Grid, check_layout, check_mesh, check_routing, place_of
from maptools.verify.onnx_graphs import check_host, check_origin, check_tensors
from maptools.verify.operators import check_operator
from maptools.verify.partition import check_partition, check_tiles_follow_partition
from maptools.verify.pieces import check_pieces
from maptools.verify.plans import check_plans, check_tiles_follow_plans
from maptools.verify.problems import Problems, at_most, first_failing, numbered
from maptools.verify.programs import (
    check_batch,
    check_forward,
    check_programs,
    check_turns,
    in_program,
)
from maptools.verify.rates import busy_times, check_rates
from maptools.verify.rows import rows_of
from maptools.verify.schedule import check_schedule
from maptools.verify.segments import (
    check_borders,
    check_divided_schedule,
    check_origins,
    check_own_lists,
    check_segments,
)
from maptools.verify.signal import check_signal
from maptools.verify.streams import check_stream_bounds, check_streams
from maptools.verify.survey import Survey
from maptools.verify.system import check_system
from maptools.verify.tables import Tables
from maptools.verify.tiles import check_ids, check_tiles, final_roots, tile_label
from maptools.verify.workload import Workload, workloads

Checks = Iterator[Problems]
_Message = TypeVar("_Message", bound=Message)


def check_mapping(
    mapping: Mapping, params: ModelParams, figures: bool, progress: Progress
) -> Problems:
    # A copy of the largest mappings takes most of a gigabyte, so it is made only if needed.
    if is_stripped(mapping) or _has_unknown_fields(mapping):
        mapping = _known_part(mapping)
    if not is_stripped(mapping):
        yield from first_failing(_reporting(_staged_parts(mapping, params, figures), progress))
        return
    parts = [_stripped_tile_checks(mapping, params), _rebuilt_checks(mapping, params, figures)]
    for found in first_failing(_reporting(parts, progress)):
        found.field = _stored_field(found.field)
        yield found


def _known_part(message: _Message) -> _Message:
    """Fields of a later minor version may be ignored, also when comparing copies of a message."""
    known = deepcopy(message)
    known.DiscardUnknownFields()
    return known


def _has_unknown_fields(mapping: Mapping) -> bool:
    stages = (stage for _, stage in mapping.ListFields() if isinstance(stage, Message))
    return any(_known_part(stage) != stage for stage in stages)


def _reporting(parts: Sequence[Checks], progress: Progress) -> Checks:
    """Progress counts parts, and is called before each check so that any can be cancelled."""
    for done, part in enumerate(parts):
        for check in part:
            progress("check", done, len(parts))
            yield check
    progress("check", len(parts), len(parts))


def _staged_parts(mapping: Mapping, params: ModelParams, figures: bool) -> list[Checks]:
    # Without programs, the checks add the DeviceGraph's bridges and schedule to the CTG.
    ctg = mapping.ctg if mapping.ctg.programs else deepcopy(mapping.ctg)
    survey = Survey(ctg, mapping.layout, mapping.routing)
    parts = [_model_checks(mapping, params)]
    if mapping.HasField("ctg"):
        parts.append(_ctg_checks(mapping, survey, params))
    if mapping.HasField("layout"):
        parts.append(_mesh_checks(mapping, survey))
    if mapping.HasField("deployment"):
        parts += _deployment_checks(mapping, survey, params), _estimate_checks(mapping, survey)
    return [*parts, _last_checks(mapping, survey, figures)]


def _layers_of(mapping: Mapping) -> list[OperatorConfig]:
    return [op.config for op in mapping.device_graph.operators]


def _model_checks(mapping: Mapping, params: ModelParams) -> Checks:
    yield check_header(mapping, params)
    yield check_origin(mapping.origin_graph, params, mapping.HasField("quantization"))
    if mapping.HasField("device_graph"):
        yield from _graph_checks(mapping, params)
    layers = _layers_of(mapping)
    yield check_plans(mapping.replication, layers, mapping.chip)
    yield check_partition(mapping, layers, params, mapping.provenance.options)


def _mesh_checks(mapping: Mapping, survey: Survey) -> Checks:
    yield check_layout(mapping.ctg, mapping.layout, mapping.chip)
    if mapping.HasField("routing"):
        yield _check_routing(survey, Grid(mapping.layout.mesh, mapping.chip))


def _check_routing(survey: Survey, grid: Grid) -> Problems:
    return check_routing(survey.ctg, survey.routing, survey.places, survey.links, grid)


def _deployment_checks(mapping: Mapping, survey: Survey, params: ModelParams) -> Checks:
    yield chain(check_copies(mapping, survey.places), check_hardware(mapping))
    yield check_batch(mapping.deployment, mapping.provenance.options)
    tables = Tables(mapping.deployment, Grid(mapping.layout.mesh, mapping.chip))
    yield tables.check()
    yield check_tables_follow_routes(mapping, survey.links, tables)
    yield check_adc_steps(mapping, survey.rows, params)


def _last_checks(mapping: Mapping, survey: Survey, figures: bool) -> Checks:
    yield check_signal(mapping)
    if figures:
        quantized = mapping.HasField("quantization")
        yield chain(check_features(mapping, quantized), check_summary(mapping, survey))


def _ctg_checks(mapping: Mapping, survey: Survey, params: ModelParams) -> Checks:
    ctg, device, field = survey.ctg, mapping.device_graph, "ctg.tiles"
    origin, host, layers = mapping.origin_graph, mapping.host_graph, _layers_of(mapping)
    yield chain(check_ids(ctg.tiles, field), check_own_lists(ctg))
    if not ctg.programs:
        # From here on, the CTG always has the bridges and the schedule that its tiles use.
        ctg.MergeFrom(CTG(bridges=device.bridges, schedule=device.schedule))
    yield from _program_checks(ctg, "ctg")
    rows, quantized = survey.rows, mapping.HasField("quantization")
    yield check_tiles(ctg.tiles, rows, layers, mapping.chip, quantized, field)
    yield check_clusters(ctg.tiles, rows, field)
    yield check_tiles_follow_partition(mapping.partition, ctg, "ctg")
    yield check_segments(ctg, device)
    yield check_connections(ctg)
    yield check_stream_bounds(ctg, survey.reads)
    yield check_borders(ctg)
    yield check_origins(ctg, device.bridges)
    yield check_streams(ctg, survey.rows, survey.reads, device, box_indices=True)
    yield check_assembly(ctg, survey.footprints)
    if mapping.HasField("replication"):
        yield check_tiles_follow_plans(mapping.replication, ctg.tiles, field)
    if ctg.programs:
        yield check_cut_values(ctg, device, precision_of(mapping))
        yield check_cut_names(ctg, origin, host, params)
        yield check_schedule(origin, host, ctg, params)
        yield check_divided_schedule(ctg, device)


def _program_checks(owner: CTG | Deployment, field: str) -> Checks:
    yield chain(check_programs(owner, field), check_forward(owner, field))
    yield check_kinds(owner.bridges, bool(owner.programs), f"{field}.bridges")
    yield check_bridges(owner.bridges, f"{field}.bridges")
    yield check_cuts(owner, field)
    yield check_pieces(owner.tiles, owner.bridges, field)


def _graph_checks(mapping: Mapping, params: ModelParams) -> Checks:
    origin, host, device = mapping.origin_graph, mapping.host_graph, mapping.device_graph
    quantized, field = mapping.HasField("quantization"), "device_graph.operators"
    yield check_host(host, params, origin)
    yield at_most(len(device.operators), limits.MAX_OPERATORS, field, "the number of layers")
    yield numbered((op.id for op in device.operators), field, "layer")
    yield chain.from_iterable(
        check_operator(
            op.config, params, mapping.chip, quantized, f"{field}[{op.id}].config", f"layer {op.id}"
        )
        for op in device.operators
    )
    yield check_kinds(device.bridges, False, "device_graph.bridges")
    yield check_bridges(device.bridges, "device_graph.bridges")
    yield check_wiring(device)
    yield check_schedule(origin, host, device, params)
    yield check_coverage(origin, host, device, params)
    yield check_element_orders(origin, host, device, params)
    if quantized:
        yield check_record(mapping)
        yield check_input_ranges(mapping)
    yield check_integers(device, params, precision_of(mapping), described=True)


def _stripped_tile_checks(mapping: Mapping, params: ModelParams) -> Checks:
    deployment, field = mapping.deployment, "deployment.tiles"
    tiles, quantized = deployment.tiles, deployment.HasField("precision")
    yield check_header(mapping, params)
    yield check_hardware(mapping)
    if not mapping.HasField("chip"):
        mapping.chip.CopyFrom(rebuild.ablest_chip(deployment))
    chip = mapping.chip
    yield chain(
        check_mesh(deployment.mesh, chip, "deployment.mesh"),
        check_tensors(deployment.inputs, "deployment.inputs"),
        check_tensors(deployment.outputs, "deployment.outputs"),
        check_host(mapping.host_graph, params, None),
        check_ids(tiles, field),
    )
    options = mapping.provenance.options if mapping.HasField("provenance") else None
    yield check_turns(deployment.programs, options, "deployment.programs")
    yield check_batch(deployment, options)
    yield from _program_checks(deployment, "deployment")
    firsts = {tiles[index].id.layer: index for index in reversed(final_roots(tiles))}
    roots = sorted(firsts.values())
    yield chain.from_iterable(
        check_operator(
            tiles[at].config.op,
            params,
            chip,
            quantized,
            f"{field}[{at}].config.op",
            tile_label(tiles[at]),
        )
        for at in roots
    )
    layers = [tiles[at].config.op for at in roots]
    rows = rows_of(tile.config for tile in tiles)
    yield check_tiles(tiles, rows, layers, chip, quantized, field)
    yield check_clusters(tiles, rows, field)
    if mapping.HasField("replication"):
        yield check_plans(mapping.replication, layers, chip)
        yield check_tiles_follow_plans(mapping.replication, tiles, field)
    if mapping.HasField("partition"):
        yield check_partition(mapping, layers, params, options)
        yield check_tiles_follow_partition(mapping.partition, deployment, "deployment")


def _rebuilt_checks(mapping: Mapping, params: ModelParams, figures: bool) -> Checks:
    """Rebuild the stages of a stripped mapping whose tiles are sound, and check those."""
    deployment, field = mapping.deployment, "deployment.tiles"
    tiles, quantized = deployment.tiles, deployment.HasField("precision")
    grid = Grid(deployment.mesh, mapping.chip)
    mapping.layout.CopyFrom(rebuild.rebuild_layout(deployment))
    tables = Tables(deployment, grid)
    yield grid.check_places(
        (tile.program, place_of(tile.position), tile_label(tile), f"{field}[{index}].position")
        for index, tile in enumerate(tiles)
    )
    yield tables.check()
    ctg, routing = rebuild.rebuild_traffic(deployment, tables)
    survey = Survey(ctg, mapping.layout, routing)
    yield check_connections(ctg)
    yield check_stream_bounds(ctg, survey.reads)
    yield check_borders(ctg)
    device = rebuild.rebuild_device(deployment, ctg, survey.reads)
    yield check_origins(ctg, device.bridges)
    yield check_segments(ctg, device)
    yield check_wiring(device)
    yield check_streams(ctg, survey.rows, survey.reads, device, box_indices=False)
    yield check_assembly(ctg, survey.footprints)
    precision = deployment.precision if quantized else None
    yield check_cut_values(ctg, device, precision)
    yield check_cut_names(ctg, deployment, mapping.host_graph, params)
    yield check_integers(device, params, precision, described=False)
    yield check_schedule(deployment, mapping.host_graph, ctg, params)
    yield _check_routing(survey, grid)
    yield check_adc_steps(mapping, survey.rows, params)
    yield from _estimate_checks(mapping, survey)
    if figures:
        mapping.MergeFrom(Mapping(device_graph=device, ctg=ctg, routing=routing))
        yield check_features(mapping, quantized)
        if mapping.HasField("summary"):
            yield check_summary(mapping, survey)


def _estimate_checks(mapping: Mapping, survey: Survey) -> Checks:
    deployment, analysis = mapping.deployment, mapping.analysis
    is_analyzed = mapping.HasField("analysis")
    yield check_sizes(deployment, mapping.chip)
    if is_analyzed:
        yield check_frame(analysis, deployment)
    elif not any(tile.HasField("buffers") for tile in deployment.tiles):
        return
    works, grid = workloads(mapping, survey), Grid(deployment.mesh, mapping.chip)
    for number, work in enumerate(works if deployment.tiles else ()):
        own = (analysis.programs or [analysis])[number] if is_analyzed else None
        problems = in_program(first_failing(_work_checks(own, work, grid)), number, len(works))
        yield _moved(problems, f"analysis.programs[{number}]") if analysis.programs else problems
    if analysis.programs:
        yield check_joined(analysis, deployment, works)
    if analysis.HasField("system"):
        yield check_system(mapping, works)


def _work_checks(analysis: Analysis | None, work: Workload, grid: Grid) -> Checks:
    """Check one program, as if it were alone."""
    if analysis is not None:
        yield check_analysis(analysis, work, grid)
    is_sized, is_sampled = any(t.HasField("buffers") for t in work.deployed), not can_follow(work)
    nodes = nodes_of(work, is_sampled) if is_sized else []
    yield check_least_sizes(nodes, work)
    nodes = [] if is_sampled else nodes
    yield check_branches(nodes, work)
    # A stripped artifact may lack its chip.
    if analysis is not None and work.chip.HasField("timing"):
        times = busy_times(work)
        yield check_rates(analysis, work, times)
        yield chain(check_costs(analysis, work), check_shortfalls(analysis, work.chip))
        if analysis.simulated:
            yield check_latency(analysis, work, nodes, times)


def _moved(problems: Problems, field: str) -> Problems:
    """Make problems of an Analysis name the one at `field`."""
    for found in problems:
        found.field = re.sub(r"^analysis", field, found.field)
        yield found


def _stored_field(field: str) -> str:
    """Turn a path in a rebuilt stage into the part of the Deployment that it came from."""
    for pattern, stored in (
        (r"^(ctg(?=\.(tiles|bridges|schedule))|device_graph(?=\.bridges))", "deployment"),
        (r"^device_graph.*", "deployment.tiles"),
        (r"^(ctg|routing).*", "deployment.routers"),
    ):
        field = re.sub(pattern, stored, field)
    return field
