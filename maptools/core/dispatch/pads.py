"""Folding a Pad into the Conv or pool that reads it."""

import math
from dataclasses import replace

import numpy as np

from maptools.core.dispatch.model import Model
from maptools.core.dispatch.pointwise import clip_bounds
from maptools.core.dispatch.steps import Act, Conv, Declined, Pad, Pool, Step
from maptools.core.dispatch.windows import padding, pads_of, pool_step
from maptools.core.limits import MAX_WINDOW
from maptools.v1.operator_pb2 import POOL_MODE_MAX, Convolution


def absorb_pads(model: Model, steps: dict[int, Step], reasons: dict[int, str]) -> None:
    """Remove each Pad that all its readers can absorb. Of the rest, tiles keep those of zeros."""
    for key, pad in reversed(list(steps.items())):
        if not isinstance(pad, Pad):
            continue
        name = pad.outputs[0].name
        producer = model.producers.get(pad.inputs[0].name)
        least = _least_value(steps.get(producer.id) if producer else None)
        try:
            if name in model.outputs:
                raise Declined
            merged = {op.id: _absorb(pad, steps.get(op.id), least) for op in model.readers[name]}
        except Declined:
            if pad.value != 0:
                del steps[key]
                reasons[key] = "tiles pad only with zeros"
            continue
        del steps[key]
        for reader, step in merged.items():
            step.origins = [key, *steps[reader].origins]
            steps[reader] = step


def _least_value(step: Step | None) -> float:
    bounds = clip_bounds(step.config) if isinstance(step, Act) else None
    return bounds[0] if bounds else float(np.finfo(np.float32).min)


def _absorb(pad: Pad, reader: Step | None, least: float) -> Step:
    if reader is None or reader.inputs != pad.outputs:
        raise Declined
    outer = np.array(pads_of(pad.pads))
    if isinstance(reader, Conv) and pad.value == 0:
        config = Convolution()
        config.CopyFrom(reader.config)
        spacing = [[config.input_dilation.height], [config.input_dilation.width]]
        pads = outer * spacing + pads_of(config.pads)
        if pads.max() > MAX_WINDOW:
            raise Declined
        config.pads.CopyFrom(padding(pads.tolist()))
        config.input_size.height, config.input_size.width = pad.inputs[0].form[2:4]
        return replace(reader, inputs=pad.inputs, config=config)
    if isinstance(reader, Pool) and not math.isnan(pad.value):
        pool = reader.config
        is_max = pool.mode == POOL_MODE_MAX
        # A maximum ignores pads that nothing is below, and an average counts zeros.
        if pad.value <= least if is_max else pad.value == 0:
            return pool_step(
                pad.inputs[0],
                reader.outputs[0],
                is_max,
                (pool.kernel_size.height, pool.kernel_size.width),
                (pool.strides.height, pool.strides.width),
                (outer + pads_of(pool.pads)).tolist(),
                (outer + pads_of(pool.counted_pads)).tolist(),
            )
    raise Declined
