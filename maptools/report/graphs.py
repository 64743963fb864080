"""The origin, host and device graphs and the CTG as drawings."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from maptools.core.errors import LimitError
from maptools.report.cuts import CUT_EDGE, crossings, maker_loads
from maptools.report.dot import MOST_WORK, Drawing, shortened
from maptools.report.index import Index, kind_of, steps_of
from maptools.support.units import with_prefix
from maptools.v1.graph_pb2 import BRIDGE_DIRECTION_TO_DEVICE, Bridge
from maptools.v1.onnx_operator_pb2 import Operator
from maptools.v1.tensor_pb2 import TensorInfo

_HOST = "#e4e7ec"
_TENSOR = {"shape": "ellipse", "style": "filled", "margin": "0.03"}
_EDGES: dict[str, dict[str, object]] = {
    "cast": {},
    "gather": {"color": "#c2410c", "style": "dashed"},
    "merge": {"color": "#1d4ed8", "style": "dotted", "penwidth": 1.5},
    "cut": CUT_EDGE,
}
_KINDS = "Solid arrows cast, dashed ones gather"
# More than this many edges are a thicket at any zoom.
_MOST_EDGES = 1_000


def _shape(info: TensorInfo) -> str:
    return "×".join("?" if size < 0 else str(size) for size in info.shape.sizes)


def _operators(
    index: Index, caption: str, operators: list[Operator], outputs: Iterable[TensorInfo]
) -> Drawing:
    mapping, drawing = index.mapping, Drawing(caption)
    origin = mapping.origin_graph
    infos = {info.name: info for info in (*origin.inputs, *origin.tensors)}
    colours = {op: index.colour(layer.id) for layer in index.layers for op in layer.origins}
    colours |= {entry.op.id: _HOST for entry in mapping.host_graph.operators}
    producers: dict[str, str] = {}

    def tensor(name: str) -> str:
        node = f"t{len(drawing.nodes)}"
        drawing.node(node, label=[shortened(name), _shape(infos[name])], tooltip=name, **_TENSOR)
        return node

    for op in operators:
        read = [name for name in (*op.inputs, *op.captures) if name in infos]
        producers |= {name: tensor(name) for name in dict.fromkeys(read) if name not in producers}
        node, result = f"o{op.id}", infos.get(op.outputs[0])
        label = [f"{op.op_type}  {_shape(result) if result else ''}", shortened(op.name)]
        drawing.node(node, label=label, tooltip=op.name, fillcolor=colours.get(op.id, "white"))
        for name in read:
            drawing.edge(producers[name], node)
        producers |= dict.fromkeys(op.outputs, node)
    for output in outputs:
        if output.name in producers and output.name in infos:
            drawing.edge(producers[output.name], tensor(output.name))
    return drawing


def origin_graph(index: Index) -> Iterator[Drawing]:
    origin = index.mapping.origin_graph
    caption = (
        "Operators have their layer's colour. Grey ones run on the host, and white ones are free."
    )
    yield _operators(index, caption, list(origin.operators), origin.outputs)


def host_graph(index: Index) -> Iterator[Drawing]:
    host = index.mapping.host_graph
    caption = "What the host runs." if host.operators else "The device runs the whole model."
    outputs = [output for segment in host.segments for output in segment.outputs]
    yield _operators(index, caption, [entry.op for entry in host.operators], outputs)


def _add_bridge(index: Index, drawing: Drawing, bridge: Bridge) -> str:
    node, name = f"b{bridge.id}", bridge.view.tensor.name
    way = "from" if bridge.direction == BRIDGE_DIRECTION_TO_DEVICE else "to"
    label = [f"{way} the host", shortened(name)]
    # The page selects the bridges that stand for it in the programs.
    own = [b.id for b in index.bridges if b.HasField("origin") and b.origin == bridge.id]
    place = "bridge" + "_".join(map(str, own or [bridge.id]))
    drawing.node(node, label=label, id=place, tooltip=name, fillcolor=_HOST, **_TENSOR)
    return node


def device_graph(index: Index) -> Iterator[Drawing]:
    device, drawing = index.mapping.device_graph, Drawing(f"Layers and bridges. {_KINDS}.")
    for layer in index.layers:
        for kind, boxes in (("cast", layer.inputs), ("gather", layer.addends)):
            for box in boxes:
                is_bridge = box.HasField("bridge")
                source = (
                    _add_bridge(index, drawing, device.bridges[box.bridge])
                    if is_bridge
                    else f"l{box.layer}"
                )
                drawing.edge(source, f"l{layer.id}", kind, **_EDGES[kind])
        label = [f"{layer.id}: {shortened(layer.name)}", steps_of(layer)]
        look = {"id": f"layer{layer.id}", "fillcolor": index.colour(layer.id)}
        drawing.node(f"l{layer.id}", label=label, tooltip=layer.name, **look)
    for output in device.outputs:
        drawing.edge(
            f"l{output.box.layer}", _add_bridge(index, drawing, device.bridges[output.bridge])
        )
    yield drawing


def ctg(index: Index) -> Iterator[Drawing]:
    """Yield the CTG by tile, then by cluster and by layer for when that is too much."""
    levels = {"tile": 4, "cluster": 2, "layer": 1}
    cuts = list(crossings(index))
    cutting = " Pink arrows with hollow heads are cuts." if cuts else ""
    # What each connection or cut joins, its kind and its load.
    flows = [(list(c.sources), list(c.targets), kind_of(c), c.load) for c in index.connections]
    for cut in cuts:
        readers = index.tiles_at[cut.received.id]
        flows += [([n], readers, "cut", load) for n, load in maker_loads(index, cut).items()]
    # A root receives its cluster's partial sums, so it comes after the other tiles.
    order = sorted(
        range(len(index.tiles)), key=lambda n: (index.names[n].layer, index.tiles[n].program, -n)
    )
    for level, parts in levels.items():
        merging = " and dotted ones merge" if level == "tile" else ""
        drawing = Drawing(f"One box for each {level}. {_KINDS}{merging}.{cutting}")
        nodes = ["n" + "_".join(map(str, name[:parts])) for name in index.names]
        for number in order:
            name = index.names[number]
            label = ",".join(map(str, name[:parts]))
            if level == "layer":
                label += f": {len(index.tiles_of[name.layer])} tiles"
            else:
                label += index.where(index.tiles[number].program)
            look = {"fillcolor": index.colour(name.layer), "penwidth": 1 if any(name[2:]) else 2}
            tooltip = index.layers[name.layer].name
            place = f"layer{name.layer}" if level == "layer" else f"tile{number}"
            drawing.node(nodes[number], label=label, id=place, tooltip=tooltip, **look)
        # One edge may stand for many connections, such as those of a layer's copies.
        loads: Counter[tuple[str, str, str]] = Counter()
        for sources, targets, kind, load in flows:
            for source in dict.fromkeys(nodes[n] for n in sources):
                for target in dict.fromkeys(nodes[n] for n in targets):
                    if source != target:
                        loads[source, target, kind] += load
        for (source, target, kind), load in loads.items():
            tooltip = f"{kind} of {with_prefix(load)} values an image"
            drawing.edge(source, target, kind, tooltip=tooltip, **_EDGES[kind])
        yield drawing


def draw(drawings: Iterable[Drawing]) -> tuple[str, str]:
    """Return the SVG and the caption of the most detailed drawing that can still be read."""
    for drawing in drawings:
        if len(drawing.edges) <= _MOST_EDGES and drawing.work() <= MOST_WORK:
            break
    if drawing.work() > MOST_WORK:
        raise LimitError("the graph is too large to draw; write it as a .dot file instead")
    return drawing.as_svg(), drawing.caption


GRAPHS: dict[str, Callable[[Index], Iterator[Drawing]]] = {
    "origin-graph": origin_graph,
    "host-graph": host_graph,
    "device-graph": device_graph,
    "ctg": ctg,
}
