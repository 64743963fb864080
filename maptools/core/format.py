"""The format version and the features that this release reads and writes."""

from maptools.core.errors import ArtifactError
from maptools.v1.mapping_pb2 import FormatVersion, Mapping

FORMAT_VERSION = FormatVersion(major=1, minor=1)
KNOWN_FEATURES = (
    "input_dilation",
    "multi_stream",
    "partial_sums",
    "physical_array",
    "programs",
    "quantized",
    "replication",
    "unsigned_activations",
    "window_packing",
)


def check_format(mapping: Mapping) -> None:
    """Refuse a mapping that this release might misread."""
    major = mapping.format_version.major
    if not major:
        raise ArtifactError("it has no format version, so it is not a Maptools artifact")
    if major != FORMAT_VERSION.major:
        raise ArtifactError(
            f"it has format version {major}, and this release reads version "
            f"{FORMAT_VERSION.major}; upgrade Maptools",
            "format_version",
        )
    for feature in mapping.required_features:
        if feature not in KNOWN_FEATURES:
            raise ArtifactError(
                f"it requires the feature {feature!r}, which this release lacks; upgrade Maptools",
                "required_features",
            )


def features_used(mapping: Mapping) -> list[str]:
    """Return what `required_features` must list."""
    dilations = [op.config.conv.input_dilation for op in mapping.device_graph.operators]
    # A reader that ignored a plan would resume with one copy.
    plans = mapping.replication.clusters
    used = {
        "input_dilation": any(max(step.height, step.width) > 1 for step in dilations),
        "multi_stream": any(len(tile.cast_inputs) > 1 for tile in mapping.ctg.tiles),
        "partial_sums": any(plan.tile for plan in mapping.partition.programs),
        "programs": bool(mapping.partition.programs),
        "physical_array": mapping.HasField("quantization") and mapping.chip.HasField("array"),
        "quantized": mapping.HasField("quantization"),
        "replication": any(plan.row_cuts or plan.column_cuts for plan in plans)
        or any(tile.config.HasField("region") for tile in mapping.ctg.tiles),
        "unsigned_activations": _has_unsigned_range(mapping),
        "window_packing": any(plan.pack.height * plan.pack.width > 1 for plan in plans)
        or any(tile.config.HasField("pack") for tile in mapping.ctg.tiles),
    }
    return [feature for feature in KNOWN_FEATURES if used[feature]]


def _has_unsigned_range(mapping: Mapping) -> bool:
    graph = mapping.device_graph
    tops = [bridge.quant.max for bridge in graph.bridges]
    tops += (op.tqc.output_max for op in graph.operators)
    return any(needs_unsigned(top, mapping) for top in tops)


def needs_unsigned(top: int, mapping: Mapping) -> bool:
    """Say if a stream whose range ends at `top` exceeds the mapping's signed activations."""
    return 2 * top >= 1 << mapping.quantization.activation_bits
