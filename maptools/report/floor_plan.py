"""The floor plan: tiles coloured by layer, and links by their load."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

from maptools.core.geometry import PhysicalTile
from maptools.core.regions import Rect
from maptools.report.cuts import CUT_EDGE, crossings, maker_loads
from maptools.report.dot import Drawing
from maptools.report.index import Index
from maptools.report.shapes import HALF, MARGIN, PITCH, dead_links, heat, shapes, sites, warmth
from maptools.report.templates import template
from maptools.support.text import printable
from maptools.support.units import with_prefix


def as_svg(index: Index) -> str:
    groups, names = defaultdict(list), _names(index)
    for kind, own in shapes(index).items():
        for shape in own:
            groups[shape.look.group].append((kind, shape, None if kind == "frame" else next(names)))
    return _render(index, groups)


def empty_svg(index: Index) -> str:
    """Return the meshes and their axes, into which the page's script puts what is in view."""
    return _render(index, defaultdict(list))


def _render(index: Index, groups: dict[str, list[Any]]) -> str:
    return template("floor_plan.svg").render(
        pitch=PITCH,
        half=HALF,
        margin=MARGIN,
        sheet=index.sheet,
        programs=index.programs,
        groups=groups,
    )


def _names(index: Index) -> Iterator[tuple[object, str]]:
    """Yield the numbers and the title of each shape that has them, in the order of `shapes`."""
    for number, link in enumerate(index.links):
        ends = f"{link.edge.source} to {link.edge.target}{index.where(link.program)}"
        yield number, f"{link.kind} {ends}: {with_prefix(link.load)} values an image"
    for program, at, form in sites(index):
        x, y = index.sheet.spot(program, at)
        yield f"{x} {y}", f"{form} at {at}{index.where(program)}"
    for number, (program, edge) in enumerate(dead_links(index)):
        yield number, f"dead link between {edge.source} and {edge.target}{index.where(program)}"
    for number, (name, tile) in enumerate(zip(index.names, index.tiles, strict=True)):
        title = f"{name}{index.where(tile.program)} {printable(index.layers[name.layer].name)}"
        if tile.config.HasField("region"):
            title += f": {Rect.from_message(tile.config.region)}"
        yield number, title


def as_dot(index: Index) -> str:
    """Nodes are pinned to their places, for Graphviz's neato."""
    drawing = Drawing("", {"layout": "neato"})
    several = len(index.programs) > 1

    def pinned(x: float, y: float) -> str:
        return f"{x * 1.2:g},{-y * 1.2:g}!"

    def node(program: int, at: PhysicalTile, **settings: Any) -> str:
        name = f"p{at.x}_{at.y}" + f"_in{program}" * several
        if name not in drawing.nodes:
            pos = pinned(*index.sheet.spot(program, at))
            drawing.node(name, pos=pos, **(settings or {"shape": "point"}))
        return name

    for own, (x, y) in zip(index.programs, index.sheet.origins, strict=True) if several else ():
        label = [f"program {own.number}", f"chip {own.chip}, phase {own.phase}"]
        look = {"shape": "plaintext", "style": ""}
        drawing.node(f"program{own.number}", pos=pinned(x, y - 0.6), label=label, **look)
    nodes = []
    for name, (program, at) in zip(index.names, index.tile_numbers, strict=True):
        look = {"tooltip": index.layers[name.layer].name, "fillcolor": index.colour(name.layer)}
        nodes.append(node(program, at, label=",".join(map(str, name)), **look))
    for cut in crossings(index):
        loads = maker_loads(index, cut)
        for maker, reader in product(loads, index.tiles_at[cut.received.id]):
            drawing.edge(nodes[maker], nodes[reader], "cut", tooltip=loads[maker], **CUT_EDGE)
    for link in index.links:
        ends = node(link.program, link.edge.source), node(link.program, link.edge.target)
        if link.merges:
            drawing.edge(*ends, "merge", style="dotted")
        else:
            share = warmth(index, link.load)
            width = f"{1 + 3 * share:.1f}"
            drawing.edge(*ends, tooltip=link.load, color=heat(share), penwidth=width)
    return drawing.as_dot()
