"""What surrounds the stages: format, chip, options, params, and which stages are present."""

import hashlib
import math
from itertools import pairwise

from google.protobuf.message import Message

from maptools.core.chip import SYSTEM_TABLES, load_chip
from maptools.core.errors import MaptoolsError
from maptools.core.format import check_format
from maptools.core.limits import MAX_BATCH, MAX_TENSOR_RANK, MAX_TILES
from maptools.core.params import ModelParams
from maptools.v1.chip_pb2 import Chip
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import CompileOptions, Stage
from maptools.verify.problems import Problems, at_most, known, presence, problem, quoted, within

_FIELDS_IN_ORDER = (
    "chip",
    "origin_graph",
    "host_graph",
    "device_graph",
    "quantization",
    "replication",
    "partition",
    "ctg",
    "layout",
    "routing",
    "deployment",
    "adc_calibration",
    "analysis",
)
_STRIPPED_FIELDS = {"origin_graph", "device_graph", "ctg", "layout", "routing"}


def _present(mapping: Mapping) -> set[str]:
    return {field.name for field, _ in mapping.ListFields()}


def is_stripped(mapping: Mapping) -> bool:
    """Say if the mapping has been cut down to what a runtime reads."""
    return mapping.HasField("deployment") and not _STRIPPED_FIELDS & _present(mapping)


def check_header(mapping: Mapping, params: ModelParams) -> Problems:
    try:
        check_format(mapping)
    except MaptoolsError as error:
        yield problem("format", error.field or "format_version", f"the artifact: {error}")
    if mapping.HasField("chip"):
        yield from _check_chip(mapping.chip)
    yield from _check_options(mapping)
    yield from _check_stages(mapping)
    yield from _check_params(params)


def _check_chip(chip: Chip) -> Problems:
    try:
        whole = load_chip(chip)  # fills in the defaults, then calls check_chip
    except MaptoolsError as error:
        yield problem("invalid_chip", f"chip.{error.field}", error.message)
    else:
        yield from _check_filled(chip, whole, "chip")


def _check_filled(given: Message, whole: Message, field: str) -> Problems:
    present = {part.name for part, _ in given.ListFields()}
    for part, value in whole.ListFields():
        path = f"{field}.{part.name}"
        if part.name not in present and path.removeprefix("chip.") in SYSTEM_TABLES:
            continue
        if part.name not in present:
            yield problem("invalid_chip", path, f"{path} is missing; a stored chip is whole")
        elif isinstance(value, Message):
            yield from _check_filled(getattr(given, part.name), value, path)


def _check_options(mapping: Mapping) -> Problems:
    options, field = mapping.provenance.options, "provenance.options"
    for part, value in options.ListFields():
        if part.enum_type:
            yield from known(part.enum_type, value, f"{field}.{part.name}", f"option {part.name}")
    if options.HasField("quantize_bits"):
        yield from within(options.quantize_bits, 2, 8, f"{field}.quantize_bits", "quantize_bits")
    if options.HasField("target_frames_per_second"):
        path, rate = f"{field}.target_frames_per_second", options.target_frames_per_second
        if not 0 < rate < math.inf:
            message = f"target_frames_per_second is {rate}, and must be positive and finite"
            yield problem("out_of_range", path, message)
        if options.replicate:
            message = "the options have both replicate and target_frames_per_second"
            yield problem("unexpected", path, message)
    yield from _check_program_options(mapping, field)
    for index, shape in enumerate(options.input_shapes):
        label = f"the rank of input shape {quoted(shape.name)}"
        yield from at_most(
            len(shape.sizes), MAX_TENSOR_RANK, f"{field}.input_shapes[{index}]", label
        )
    for stage in mapping.provenance.supplied_stages:
        if stage not in (Stage.STAGE_PLACE, Stage.STAGE_ROUTE):
            message = f"stage {stage} is listed as supplied, which only place and route can be"
            yield problem("unknown_value", "provenance.supplied_stages", message)
    for index, warning in enumerate(mapping.warnings):
        yield from known(
            Stage.DESCRIPTOR, warning.stage, f"warnings[{index}].stage", "a warning's stage"
        )


def _asks_for_programs(options: CompileOptions) -> bool:
    return options.chips > 1 or options.auto_chips or options.reprogram


def _check_program_options(mapping: Mapping, field: str) -> Problems:
    options = mapping.provenance.options
    if options.HasField("chips"):
        yield from within(options.chips, 1, MAX_TILES, f"{field}.chips", "option chips")
    if options.HasField("batch"):
        yield from within(options.batch, 1, MAX_BATCH, f"{field}.batch", "option batch")
        if not options.reprogram:
            message = "the options have a batch, and lack reprogram"
            yield problem("unexpected", f"{field}.batch", message)
    if options.auto_chips and (options.HasField("chips") or options.reprogram):
        message = "the options have auto_chips, and also chips or reprogram"
        yield problem("unexpected", f"{field}.auto_chips", message)
    if _asks_for_programs(options) and mapping.HasField("chip"):
        label = "a chip for several programs"
        yield from presence(mapping.chip, "mesh", True, "chip", label)


def _check_stages(mapping: Mapping) -> Problems:
    present = _present(mapping)
    if is_stripped(mapping):
        needed = ["host_graph"]
    else:
        # A model is the least that an artifact holds, and dispatch writes two fields.
        reached = present | {"origin_graph"}
        if "host_graph" in present:
            reached.add("device_graph")
        last = max(at for at, name in enumerate(_FIELDS_IN_ORDER) if name in reached)
        needed = list(_FIELDS_IN_ORDER[: last + 1])
        options = mapping.provenance.options
        asked = options.HasField("quantize_bits")
        if not asked and not present & {"quantization", "adc_calibration"}:
            needed = [name for name in needed if name not in ("quantization", "adc_calibration")]
        if not options.replicate and not options.HasField("target_frames_per_second"):
            needed = [name for name in needed if name != "replication"]
            if "replication" in present:
                message = (
                    "the mapping has a replication, "
                    "and its options lack replicate and target_frames_per_second"
                )
                yield problem("unexpected", "replication", message)
        if not _asks_for_programs(options):
            needed = [name for name in needed if name != "partition"]
            if "partition" in present:
                message = "the mapping has a partition, and its options lack chips and reprogram"
                yield problem("unexpected", "partition", message)
        if "quantization" in present and "provenance" in present and not asked:
            message = "the mapping is quantized, and its options lack quantize_bits"
            yield problem("missing", "provenance.options.quantize_bits", message)
    for name in needed:
        if name not in present:
            message = f"the artifact lacks its {name}, which the stages after it need"
            yield problem("missing_stage", name, message)


def _check_params(params: ModelParams) -> Problems:
    try:
        table = params.table()
    except MaptoolsError as error:
        yield problem("wrong_param", "params", str(error))
        return
    digest = hashlib.sha256()
    for chunk in params.chunks():
        digest.update(chunk.data)
    if digest.hexdigest() != table.sha256:
        message = "the weights do not match their SHA-256 digest; they were altered"
        yield problem("wrong_digest", "params.sha256", message)
    places = sorted(
        (entry.offset, size, entry.name)
        for entry in table.tensors
        if (size := params[entry.name].nbytes)
    )
    for (offset, size, name), (next_offset, next_size, next_name) in pairwise(places):
        if next_offset < offset + size and (offset, size) != (next_offset, next_size):
            message = f"params {quoted(name)} and {quoted(next_name)} overlap in the weights"
            yield problem("wrong_param", "params.tensors", message)
