import itertools
import random

from maptools.analysis.bursts import Plan
from maptools.analysis.windows import Slide, window_table
from maptools.core.regions import Axis, Rect


def random_slide(rng, size=5):
    while True:
        inputs, kernel, stride = rng.randint(1, size), rng.randint(1, 4), rng.randint(1, 4)
        dilation, spread, pad = rng.randint(1, 3), rng.randint(1, 4), rng.randint(0, 5)
        padded = (inputs - 1) * spread + 1 + pad + rng.randint(0, 5)
        outputs = (padded - (kernel - 1) * dilation - 1) // stride + 1
        if outputs > 0:
            axis = Axis(inputs, outputs, kernel, stride, pad, dilation, spread)
            return Slide(axis, pack=rng.choice([1, 1, 2, 3]), repeats=rng.randint(1, 2))


def inputs_read(slide):
    axis = slide.axis
    places = {axis.pad + index * axis.input_dilation: index for index in range(axis.inputs)}
    for first in range(0, axis.outputs, slide.pack):
        starts = [output * axis.stride for output in range(axis.outputs)[first:][: slide.pack]]
        taps = [start + tap * axis.dilation for start in starts for tap in range(axis.kernel)]
        yield from [[places[tap] for tap in taps if tap in places]] * slide.repeats


def random_span(rng, size):
    first = rng.randrange(size)
    return range(first, rng.randint(first + 1, size))


def test_tables_agree_with_listing_every_tap():
    rng = random.Random(0)
    for _ in range(500):
        down, across = random_slide(rng), random_slide(rng)
        height, width = down.axis.inputs, across.axis.inputs
        count = height * width
        reads = [
            [y * width + x for y in rows for x in columns]
            for rows, columns in itertools.product(inputs_read(down), inputs_read(across))
        ]
        if not any(reads):
            reads[0] = [0]
        arrived = itertools.accumulate((max(read, default=0) + 1 for read in reads), max)
        gone = [*itertools.accumulate((min(read, default=count) for read in reads[::-1]), min)]
        expected = [list(row) for row in zip(arrived, gone[::-1], strict=True)]
        expected.append([count + number for number in expected[0]])
        assert window_table((down, across)).tolist() == expected, (down, across)

        part = Rect(random_span(rng, height), random_span(rng, width))
        tokens = [y * width + x for y, x in itertools.product(*part)]
        own = [[sum(token < limit for token in tokens) for limit in row] for row in expected[:-1]]
        own.append([len(tokens) + number for number in own[0]])
        assert window_table((down, across), part).tolist() == own, (down, across, part)


def test_a_burst_waits_as_its_last_output_does_and_keeps_what_its_first_does():
    rng = random.Random(1)
    for _ in range(500):
        window = random_slide(rng, 40), random_slide(rng, 90)
        height, width = (len(list(inputs_read(slide))) for slide in window)
        part = Rect(*(random_span(rng, slide.axis.inputs) for slide in window))
        bands, strips = (sorted({0, rng.choice([0, rng.randrange(n)]), n}) for n in (height, width))
        plan = Plan(rng.choice([2, 7, 30, 400, 3000]), tuple(bands), tuple(strips))
        counts = plan.rows()[:, 0]
        assert (counts.sum(), counts.max() <= plan.most) == (height * width, True)
        single, ends = window_table(window, part), counts.cumsum()
        table = window_table(window, part, plan.grid())[:-1]
        assert table[:, 0].tolist() == single[ends - 1, 0].tolist(), (window, plan)
        assert table[:, 1].tolist() == single[ends - counts, 1].tolist(), (window, plan)
