"""The part of an ONNX model that computes some tensors from others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import onnx

from maptools.core.tensors import Array


class Plan(NamedTuple):
    """The indices of the nodes that must run, the names that they read, and those to be fed."""

    nodes: list[int]
    read: set[str]
    fed: dict[str, Array]


def makers_of(graph: onnx.GraphProto) -> dict[str, int]:
    return {name: at for at, node in enumerate(graph.node) for name in node.output if name}


def plan_for(
    graph: onnx.GraphProto,
    makers: Mapping[str, int],
    names: Sequence[str],
    given: Callable[[str], Array | None],
) -> Plan:
    """Go back from the nodes that make `names`, as far as tensors that are `given`."""
    nodes: set[int] = set()
    read, fed = set(), {}
    waiting = [(name, name not in makers) for name in names]
    while waiting:
        name, is_read = waiting.pop()
        if is_read:
            if name in read:
                continue
            read.add(name)
            if (values := given(name)) is not None:
                fed[name] = values
                continue
        if (at := makers.get(name)) is not None and at not in nodes:
            nodes.add(at)
            waiting += [(source, True) for source in _reads(graph.node[at])]
    return Plan(sorted(nodes), read, fed)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for body in (attribute.g, *attribute.graphs):
            yield from (value.name for value in body.output)
            for inner in body.node:
                yield from _reads(inner)


def excerpt(model: onnx.ModelProto, names: Sequence[str], plan: Plan) -> onnx.ModelProto:
    """Return a model with the nodes of `plan`, whose outputs are `names`."""
    result = onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions
    )
    whole, graph, read = model.graph, result.graph, plan.read
    graph.name = "excerpt"
    graph.node.extend(whole.node[at] for at in plan.nodes)
    graph.initializer.extend(one for one in whole.initializer if one.name in read)
    graph.sparse_initializer.extend(s for s in whole.sparse_initializer if s.values.name in read)
    graph.input.extend(value for value in whole.input if value.name in read)
    inputs, made = {value.name for value in graph.input}, makers_of(graph)
    cuts = [name for name in plan.fed if name not in inputs]
    graph.input.extend(declared(name, plan.fed[name]) for name in cuts)
    # Readers of a cut get an input, so its producer needs a new name for its result.
    suffix = "'" * (1 + max((str(name).count("'") for name in (*made, *read)), default=0))
    renamed = {name: name + suffix for name in cuts if name in made}
    for at in {made[name] for name in renamed}:
        graph.node[at].output[:] = [renamed.get(name, name) for name in graph.node[at].output]
    if not cuts:
        graph.value_info.extend(value for value in whole.value_info if value.name in made)
    graph.output.extend(onnx.ValueInfoProto(name=renamed.get(name, name)) for name in names)
    return result


def declared(name: str, values: Array) -> onnx.ValueInfoProto:
    kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    return onnx.helper.make_tensor_value_info(name, kind, values.shape)
