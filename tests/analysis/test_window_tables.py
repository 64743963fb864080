import itertools
import random

from maptools.analysis.windows import Axis, window_table


def random_axis(rng):
    while True:
        inputs, kernel, stride = rng.randint(1, 5), rng.randint(1, 4), rng.randint(1, 4)
        dilation, spread, pad = rng.randint(1, 3), rng.randint(1, 4), rng.randint(0, 5)
        padded = (inputs - 1) * spread + 1 + pad + rng.randint(0, 5)
        outputs = (padded - (kernel - 1) * dilation - 1) // stride + 1
        if outputs > 0:
            return Axis(inputs, outputs, kernel, stride, pad, dilation, spread, rng.randint(1, 2))


def inputs_read(axis):
    places = {axis.pad + index * axis.input_dilation: index for index in range(axis.inputs)}
    for output in range(axis.outputs * axis.repeats):
        start = output // axis.repeats * axis.stride
        taps = [start + tap * axis.dilation for tap in range(axis.kernel)]
        yield [places[tap] for tap in taps if tap in places]


def test_tables_agree_with_listing_every_tap():
    rng = random.Random(0)
    for _ in range(500):
        down, across = random_axis(rng), random_axis(rng)
        count = down.inputs * across.inputs
        reads = [
            [y * across.inputs + x for y in rows for x in columns]
            for rows, columns in itertools.product(inputs_read(down), inputs_read(across))
        ]
        if not any(reads):
            reads[0] = [0]
        arrived = itertools.accumulate((max(read, default=0) + 1 for read in reads), max)
        gone = [*itertools.accumulate((min(read, default=count) for read in reads[::-1]), min)]
        expected = [list(row) for row in zip(arrived, gone[::-1], strict=True)]
        expected.append([count + number for number in expected[0]])
        assert window_table((down, across)).tolist() == expected, (down, across)
