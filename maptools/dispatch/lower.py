"""From operators to steps, or to the reason why the host runs them."""

from collections.abc import Mapping
from dataclasses import dataclass

from maptools.dispatch.activation_patterns import Match, match_activations
from maptools.dispatch.model_index import Model, Node
from maptools.dispatch.orientation_1d import orient_like_input
from maptools.dispatch.pads import absorb_crops, absorb_pads
from maptools.dispatch.pointwise import act_step
from maptools.dispatch.rules import RULES
from maptools.dispatch.steps import Conv, Declined, Step
from maptools.dispatch.tensor_layout import CHANNELS_FIRST, CHANNELS_LAST
from maptools.v1.onnx_operator_pb2 import Operator

_CHANNELS_FIRST_ONLY = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "BatchNormalization")


@dataclass
class Lowered:
    # By the id of each step's last operator.
    steps: dict[int, Step]
    # Why each other operator is on the host, by id.
    reasons: dict[int, str]


def lower(model: Model, kept: Mapping[int, str]) -> Lowered:
    _find_channels_last(model)
    matches = match_activations(model)
    matched = {origin for found in matches.values() for origin in found.origins[:-1]}
    lowered = Lowered({}, {})
    for op in model.operators:
        if op.id in matched:
            continue
        found = matches.get(op.id)
        origins = found.origins if found else [op.id]
        try:
            if reason := next((kept[key] for key in origins if key in kept), None):
                raise Declined(reason)
            step = _lower_match(model, op, found) if found else _lower_operator(model, op)
        except Declined as declined:
            lowered.reasons.update(dict.fromkeys(origins, str(declined)))
        else:
            step.origins = origins
            lowered.steps[op.id] = step
            model.layouts.update(step.outputs)
            if isinstance(step, Conv) or any(name in model.computed for name, _ in step.inputs):
                model.computed.update(name for name, _ in step.outputs)
    absorb_pads(model, lowered.steps, lowered.reasons)
    absorb_crops(model, lowered.steps, lowered.reasons)
    return lowered


def _lower_match(model: Model, last: Operator, found: Match) -> Step:
    return act_step(model, model.value(found.source), last.outputs[0], found.config)


def _lower_operator(model: Model, op: Operator) -> Step:
    rule = RULES.get((op.domain, op.op_type))
    if rule is None:
        raise Declined(f"tiles have no {op.op_type} step")
    node = Node(model, op)
    step = rule(node)
    if node.unread:
        raise Declined(f"tiles do not know its attribute {min(node.unread)}")
    if any(model.is_used(name) for name in op.outputs[len(step.outputs) :]):
        raise Declined("its second output is used")
    return orient_like_input(step, model.layouts.get(step.inputs[0].name))


def _moves_one_channel_first(model: Model, op: Operator) -> bool:
    """Whether this is the Reshape that an exporter writes for a Transpose of a grey image."""
    if op.op_type != "Reshape":
        return False
    before, after = (list(model.infos[names[0]].shape.sizes) for names in (op.inputs, op.outputs))
    return before != after and before[-1:] == [1] and after == [*before[:1], 1, *before[1:-1]]


def _find_channels_last(model: Model) -> None:
    """Mark the tensors on the way to a Transpose that moves their last axis first.

    This only picks the layout of a tensor that comes from the host, so a wrong guess costs a
    crossing and never a wrong result.
    """
    for op in reversed(model.operators):
        wanted_last = any(name in model.channels_last for name in op.outputs)
        if op.op_type == "Transpose" and not wanted_last:
            order = Node(model, op).attribute("perm", [])
            moved = "".join(CHANNELS_LAST.get(len(order), "")[axis:][:1] for axis in order)
            if order and moved == CHANNELS_FIRST.get(len(order)):
                model.channels_last.update(op.inputs)
        elif (
            (op.op_type == "MatMul" and op.inputs[0] not in model.params)
            or _moves_one_channel_first(model, op)
            or (wanted_last and op.op_type not in ("Transpose", *_CHANNELS_FIRST_ONLY))
        ):
            model.channels_last.update(op.inputs)
