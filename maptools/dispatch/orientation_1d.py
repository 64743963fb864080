"""1-D signals. A row and a column are the same stream, so a window can be transposed to fit.

Exporters move a 1-D signal between the height and the width as each operator likes it.
"""

from dataclasses import replace

from maptools.dispatch.steps import Constant, Conv, Pool, Step
from maptools.dispatch.tensor_layout import TensorLayout
from maptools.v1.geometry_pb2 import Extent, Padding


def orient_like_input(step: Step, produced: TensorLayout | None) -> Step:
    """Return the step, transposed if its input was produced as a row and is read as a column."""
    if not isinstance(step, Conv | Pool) or len(step.inputs) > 1:
        return step
    (source,), (result,) = step.inputs, step.outputs
    both_1d = source.layout.is_1d and result.layout.is_1d
    if not both_1d or produced == source.layout or produced != source.layout.transposed:
        return step
    transposed = replace(
        step,
        inputs=[source._replace(layout=source.layout.transposed)],
        outputs=[result._replace(layout=result.layout.transposed)],
    )
    for _, part in transposed.config.ListFields():
        if isinstance(part, Extent):
            part.height, part.width = part.width, part.height
        elif isinstance(part, Padding):
            part.top, part.left = part.left, part.top
            part.bottom, part.right = part.right, part.bottom
    if isinstance(transposed, Conv):
        transposed.weights = Constant(transposed.weights.array.swapaxes(2, 3))
    return transposed
