"""What differs between two artifacts, and what a chip needs written to go from one to the other."""

import json
from collections.abc import Collection, Iterator

import numpy as np
from google.protobuf.message import Message

from maptools.bringup.rewrites import rewrites, site_of
from maptools.core.artifact import Artifact, as_artifact
from maptools.core.chip_changes import flatten
from maptools.core.enums import enum_word
from maptools.core.geometry import LogicalTile
from maptools.core.params import ModelParams
from maptools.core.stage_table import require_stage
from maptools.support.files import StrPath
from maptools.support.proto_json import as_json
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, ConnectionKind
from maptools.v1.deployment_pb2 import Deployment
from maptools.v1.diff_pb2 import Difference, ParamChange, RouteChange, TileChange, ValueChange
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import Stage
from maptools.verify import check

# The parts that have lists of their own in a Difference, if both artifacts have them.
_LISTED = "chip", "summary", "layout", "routing", "deployment"


def diff(first: Artifact | StrPath, second: Artifact | StrPath) -> Difference:
    """Compare two sound, deployed artifacts, which may be stripped."""
    pair = list(map(as_artifact, (first, second)))
    for artifact, source in zip(pair, (first, second), strict=True):
        require_stage(artifact.mapping, Stage.STAGE_DEPLOY, "to compare it")
        check(artifact, figures=False, source=source)
    a, b = (artifact.mapping for artifact in pair)
    shared = {field.name for field, _ in a.ListFields()} & {f.name for f, _ in b.ListFields()}
    result = Difference(
        tiles=_tiles(a.deployment, b.deployment),
        params=_params(pair[0].params, pair[1].params),
        rewrites=rewrites(*pair),
        other_fields=_fields(a, b, shared.intersection(_LISTED)),
    )
    own = _fields(a.deployment, b.deployment, ("tiles", "routers"))
    result.other_fields.extend(f"deployment.{name}" for name in own)
    if "chip" in shared:
        result.chip.extend(_values(a.chip, b.chip))
    if "provenance" in shared:
        result.options.extend(_values(a.provenance.options, b.provenance.options))
    if "summary" in shared:
        result.figures.extend(_values(a.summary, b.summary))
    if "routing" in shared:
        result.routes.extend(_routes(a, b))
    return result


def _fields(a: Message, b: Message, skipped: Collection[str]) -> list[str]:
    old, new = ({field.name: value for field, value in one.ListFields()} for one in (a, b))
    names = (field.name for field in a.DESCRIPTOR.fields if field.name not in skipped)
    return [name for name in names if old.get(name) != new.get(name)]


def _values(a: Message, b: Message) -> Iterator[ValueChange]:
    old, new = (dict(flatten(as_json(one))) for one in (a, b))
    for key in old | new:
        if old.get(key) != new.get(key):
            before, after = (json.dumps(one[key]) if key in one else None for one in (old, new))
            yield ValueChange(key=key, before=before, after=after)


def _tiles(a: Deployment, b: Deployment) -> Iterator[TileChange]:
    old, new = ({LogicalTile.from_message(tile.id): tile for tile in one.tiles} for one in (a, b))
    for name in sorted(old | new):
        before, after = (site_of(one[name]) if name in one else None for one in (old, new))
        fields = _fields(old[name], new[name], ("position", "program")) if before and after else []
        if fields or before != after:
            yield TileChange(id=name.to_message(), before=before, after=after, fields=fields)


def _routes(a: Mapping, b: Mapping) -> Iterator[RouteChange]:
    old, new = map(_trees, (a, b))
    for key in sorted(old | new):
        if old.get(key) != new.get(key):
            before, after = (len(one[key][0]) if key in one else None for one in (old, new))
            kind = enum_word(ConnectionKind.DESCRIPTOR, key[1])
            yield RouteChange(
                root=key[0].to_message(), kind=kind, links_before=before, links_after=after
            )


def _trees(mapping: Mapping) -> dict[tuple[LogicalTile, int, bytes], tuple[set[bytes], int]]:
    """Connections are numbered afresh in each CTG, so they go by what they carry."""
    trees: dict[tuple[LogicalTile, int, bytes], tuple[set[bytes], int]] = {}
    for route in mapping.routing.routes:
        each = mapping.ctg.connections[route.connection]
        root = (each.targets if each.kind == CONNECTION_KIND_MERGE else each.sources)[0]
        name = LogicalTile.from_message(mapping.ctg.tiles[root].id)
        links = {edge.SerializeToString(deterministic=True) for edge in route.edges}
        trees[name, each.kind, each.pixels.SerializeToString()] = links, route.virtual_channel
    return trees


def _params(a: ModelParams, b: ModelParams) -> Iterator[ParamChange]:
    for name in sorted({*a, *b}):
        before, after = (
            f"{one[name].dtype}{list(one[name].shape)}" if name in one else None for one in (a, b)
        )
        changed = 0
        if before == after:
            # By their bits, so that a NaN equals itself.
            old, new = (one[name].reshape(-1).view(f"V{one[name].itemsize}") for one in (a, b))
            changed = int(np.count_nonzero(old != new))
        if changed or before != after:
            yield ParamChange(name=name, before=before, after=after, changed_elements=changed)
