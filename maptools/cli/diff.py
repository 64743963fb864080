"""maptools diff"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from maptools.bringup import diff
from maptools.cli.arguments import FILE
from maptools.cli.terminal import print_table
from maptools.core.geometry import LogicalTile, PhysicalTile
from maptools.support.proto_json import as_json
from maptools.support.units import counted
from maptools.v1.diff_pb2 import Difference, Site, TileChange

_MOST_ROWS = 12
_PARTS = "cells", "config", "router"


@click.command()
@click.argument("first", metavar="A.pb", type=FILE)
@click.argument("second", metavar="B.pb", type=FILE)
@click.option("--json", "in_json", is_flag=True, help="Print the Difference message.")
def command(first: Path, second: Path, in_json: bool) -> None:
    """Say what differs between two artifacts, and which tiles must be written again."""
    difference = diff(first, second)
    if in_json:
        click.echo(json.dumps(as_json(difference), indent=2))
        return
    if not difference.ListFields():
        click.echo("the artifacts are the same")
        return
    print_table(count_rows(difference))
    for title, rows in _sections(difference):
        if rows:
            click.echo(f"\n{title}")
            print_table(rows[:_MOST_ROWS], indent="  ")
        if rest := len(rows[_MOST_ROWS:]):
            click.echo(f"  and {rest:,} more, which --json lists")


def count_rows(difference: Difference) -> list[tuple[str, str]]:
    moved = sum(map(_has_moved, difference.tiles))
    cells, configs, routers = (
        sum(getattr(r, part) for r in difference.rewrites) for part in _PARTS
    )
    return [
        ("tiles", f"{moved:,} moved, {len(difference.tiles) - moved:,} differ in other ways"),
        ("routes", f"{len(difference.routes):,} differ")
        if "routing" not in difference.other_fields
        else ("routes", "not compared, since an artifact is stripped"),
        ("params", f"{len(difference.params):,} differ"),
        (
            "to write again",
            f"the cells of {counted(cells, 'tile')}, {counted(configs, 'tile config')} and "
            f"{counted(routers, 'router')}",
        ),
    ]


def _has_moved(tile: TileChange) -> bool:
    return tile.HasField("before") and tile.HasField("after") and tile.before != tile.after


def _site(site: Site) -> str:
    program = f" in program {site.program}" if site.program else ""
    return f"{PhysicalTile.from_message(site.position)}{program}"


def _tile(tile: TileChange) -> tuple[str, ...]:
    if not tile.HasField("before") or not tile.HasField("after"):
        where = f"added at {_site(tile.after)}" if tile.HasField("after") else "removed"
    else:
        where = _site(tile.before) + f" -> {_site(tile.after)}" * _has_moved(tile)
    return str(LogicalTile.from_message(tile.id)), where, ", ".join(tile.fields)


def _sections(found: Difference) -> Iterator[tuple[str, Sequence[tuple[str, ...]]]]:
    for title in ("chip", "options", "figures"):
        changes = getattr(found, title)
        yield title, [(c.key, f"{c.before or 'none'} -> {c.after or 'none'}") for c in changes]
    yield "tiles", list(map(_tile, sorted(found.tiles, key=lambda tile: not _has_moved(tile))))
    routes = [
        (f"{one.kind} of {LogicalTile.from_message(one.root)}", one.links_before, one.links_after)
        for one in found.routes
    ]
    yield "routes", [(name, f"{before} -> {after} links") for name, before, after in routes]
    params = [
        (one.name, f"{one.changed_elements:,} elements of {one.after}")
        if one.changed_elements
        else (one.name, f"{one.before or 'none'} -> {one.after or 'none'}")
        for one in found.params
    ]
    yield "params", params
    writes = sorted(found.rewrites, key=lambda one: not one.cells)
    parts = [(_site(one.site), ", ".join(p for p in _PARTS if getattr(one, p))) for one in writes]
    yield "to write again", parts
    yield "other fields", [(", ".join(found.other_fields),)] if found.other_fields else []
