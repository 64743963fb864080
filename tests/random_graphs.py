"""Seeded random CNNs and small chips for property tests."""

import contextlib
import random

import numpy as np
import onnxruntime as ort

from tests.onnx_models import Model

ACTIVATIONS = [
    "Relu",
    "PRelu",
    "HardSigmoid",
    "Clip",
    "Sigmoid",
    "Tanh",
    "HardSwish",
    "SiLU",
    "Gelu",
]


def random_chip(seed):
    """Return a chip whose crossbar is on the scale of random_model's channel counts."""
    rng = random.Random(f"chip {seed}")
    chip = {
        "crossbar": [rng.choice([7, 16, 20, 33, 64, 200]), rng.choice([2, 3, 4, 5, 8, 16])],
        "streams_per_tile": rng.choice([1, 1, 2, 3, 5]),
        "input_dilation": rng.random() < 0.9,
    }
    if rng.random() < 0.2:
        chip["activations"] = rng.sample(ACTIVATIONS, rng.randint(0, 5))
    return chip


def random_precision(seed):
    """Return the keys of `precision` that are not widths."""
    rng = random.Random(f"precision {seed}")
    return {"unsigned_activations": rng.random() < 0.5, "adc_range": rng.choice(["tile", "column"])}


def random_model(seed, odd=False, products=False):
    """Return an ONNX model with random fan-out, joins, windows and a little host work.

    An `odd` one has more of what exporters do around the Convs, and more axes of size 1.
    One with `products` is odd too, and has Gemms and MatMuls that all fit tiles.
    """
    grower = _ProductGrower if products else _OddGrower if odd else _Grower
    for attempt in range(100):
        model = grower(seed + attempt * 2**32).grow()
        # ONNX infers some odd windows' sizes wrongly, and onnxruntime then refuses the whole.
        with contextlib.suppress(Exception):
            session = _session(model)
            session.run(None, {x.name: np.ones(x.shape, np.float32) for x in session.get_inputs()})
            return model
    raise AssertionError(f"onnxruntime runs no model of seed {seed}")


def _session(model):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options)


class _Grower:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.model = Model(opset=self.rng.choice([11, 13, 14, 17, 18, 19, 20, 21]), seed=seed)
        self.spatial = self.rng.choice([2, 2, 2, 2, 2, 1])
        self.shapes = {}

    def grow(self):
        rng, batch = self.rng, self.rng.choice([1] * 9 + [2])
        size = self.image_size()
        for number in range(rng.choice([1, 1, 1, 2])):
            shape = [batch, rng.randint(1, 9), *size]
            if rng.random() < 0.15:
                name = self.model.input([batch, *size, shape[1]], f"x{number}")
                name = self.to_first(name)
            else:
                name = self.model.input(shape, f"x{number}")
            self.shapes[name] = tuple(shape)
        moves = self.moves()
        wanted = len(self.shapes) + rng.randint(2, 14)
        while len(self.shapes) < wanted:
            self.attempt(rng.choice(moves))
        made = [name for name in self.shapes if not name.startswith("x")]
        read = {name for node in self.model.nodes for name in node.input}
        ends = [name for name in made if name not in read]
        outputs = {*rng.sample(ends, rng.randint(1, len(ends))), made[-1]}
        outputs.update(name for name in made if rng.random() < 0.05)
        return self.model.build(*(self.head(name) for name in sorted(outputs)))

    def image_size(self):
        return [self.rng.randint(4, 11) for _ in range(self.spatial)]

    def moves(self):
        moves = [self.conv] * 7 + [self.activation, self.add] * 3
        moves += [self.pool, self.concat, self.affine] * 2
        moves += [self.transposed_conv, self.resize, self.pad, self.split, self.slice]
        return [*moves, self.host_work, self.spelt_activation, self.rearrange, self.global_pool]

    def attempt(self, move):
        """Keep a move only if onnxruntime runs it, which also gives the true shapes."""
        model, names = self.model, list(self.shapes)
        marks = len(model.nodes), len(model.weights)
        x = names[-1] if self.rng.random() < 0.6 else self.rng.choice(names)
        results = move(x, self.shapes[x][1])
        results = results if isinstance(results, list) else [results]
        trial = Model(model.opset)
        trial.nodes, trial.weights = model.nodes[marks[0] :], model.weights[marks[1] :]
        used = {name for node in trial.nodes for name in node.input if name in self.shapes}
        feeds = {trial.input(self.shapes[n], n): np.ones(self.shapes[n], np.float32) for n in used}
        try:
            values = _session(trial.build(*results)).run(results, feeds)
        except Exception:
            values = []
        if values and all(self.is_usable(value) for value in values):
            self.shapes.update((n, value.shape) for n, value in zip(results, values, strict=True))
        else:
            del model.nodes[marks[0] :], model.weights[marks[1] :]

    def is_usable(self, value):
        return (
            value.ndim == self.spatial + 2 and 0 < value.size < 6000 and np.abs(value).max() < 1e6
        )

    def sizes(self, *choices):
        return [self.rng.choice(choices) for _ in range(self.spatial)]

    def by_channel(self, channels):
        shape = self.rng.choice([(channels, *[1] * self.spatial), (1,), ()])
        return self.model.random(*shape)

    def to_first(self, x):
        return self.model.op(
            "Transpose", x, perm=[0, self.spatial + 1, *range(1, self.spatial + 1)]
        )

    def to_last(self, x):
        return self.model.op("Transpose", x, perm=[0, *range(2, self.spatial + 2), 1])

    def padding(self):
        if self.rng.random() < 0.25:
            return {"auto_pad": self.rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
        return {"pads": self.sizes(0, 0, 1, 2) + self.sizes(0, 0, 1, 3)}

    def groups(self, channels):
        divisors = [n for n in range(1, channels + 1) if channels % n == 0]
        return self.rng.choice(divisors) if self.rng.random() < 0.3 else 1

    def conv(self, x, channels, outputs=None):
        rng, group, window = self.rng, 1 if outputs else self.groups(channels), {}
        kernel = self.sizes(1, 1, 3)
        if not outputs and rng.random() < 0.4:
            kernel = self.sizes(1, 2, 3, 4)
            window = {"strides": self.sizes(1, 1, 2, 3), "dilations": self.sizes(1, 1, 1, 2)}
            window |= self.padding()
        outputs = outputs or group * rng.randint(1, max(10 // group, 2))
        return self.model.conv(x, channels, outputs, kernel, rng.random() < 0.7, group, **window)

    def transposed_conv(self, x, channels):
        rng, group, outputs = self.rng, self.groups(channels), self.rng.randint(1, 4)
        window = {"strides": self.sizes(1, 2, 2, 3), "dilations": self.sizes(1, 1, 2)}
        window |= self.padding()
        if rng.random() < 0.4:
            window["output_padding"] = [rng.randrange(stride) for stride in window["strides"]]
        if rng.random() < 0.2:
            sizes = zip(self.shapes[x][2:], window["strides"], strict=True)
            window["output_shape"] = [size * stride + rng.randint(-2, 1) for size, stride in sizes]
        weights = self.model.random(channels, outputs, *self.sizes(1, 2, 3, 4), scale=0.3)
        bias = [self.model.random(outputs * group)] * rng.randint(0, 1)
        return self.model.op("ConvTranspose", x, weights, *bias, group=group, **window)

    def activation(self, x, channels):
        op, rng = self.model.op, self.rng
        low, high = np.float32(rng.choice([0, -0.5, 0.2])), np.float32(rng.choice([6, 0.7, 1]))
        return rng.choice(
            [
                lambda: op("Relu", x),
                lambda: op("Relu", x),
                lambda: op(rng.choice(["Sigmoid", "Tanh", "HardSwish", "Gelu"]), x),
                lambda: op("Gelu", x, approximate="tanh"),
                lambda: op("LeakyRelu", x, alpha=rng.choice([0.1, -0.3, 1.5])),
                lambda: op("PRelu", x, self.by_channel(channels)),
                lambda: op("HardSigmoid", x, alpha=rng.choice([0.2, -0.4]), beta=0.4),
                lambda: op("Clip", x, *rng.choice([(low, high), (low,), ("", high)])),
                lambda: op(rng.choice(["Max", "Min"]), x, low),
            ]
        )()

    def spelt_activation(self, x, channels):
        op, rng = self.model.op, self.rng

        def number(value):
            """Now and then a near miss, which must not be taken for the activation."""
            return np.float32(value * rng.choice([1] * 9 + [1.02]))

        def times(*factors):
            first, *rest = rng.sample(factors, len(factors))
            for factor in rest:
                first = op("Mul", first, factor)
            return first

        def relu6():
            return op("Clip", op("Add", x, number(3)), np.float32(0), number(6))

        def gelu():
            erf = op("Erf", op("Div", x, number(2**0.5)))
            return times(x, number(0.5), op("Add", erf, number(1)))

        def tanh_gelu():
            cubic = op("Add", x, times(number(0.044715), op("Pow", x, np.float32(3))))
            tanh = op("Tanh", times(cubic, number(0.7978845608)))
            return times(x, number(0.5), op("Add", number(1), tanh))

        return rng.choice(
            [
                lambda: times(x, op("Sigmoid", x)),
                lambda: times(x, op("HardSigmoid", x, alpha=float(number(1 / 6)))),
                lambda: times(x, relu6(), number(1 / 6)),
                lambda: op("Div", relu6(), number(6)),
                lambda: op("Max", *rng.sample([x, times(x, number(0.2))], 2)),
                lambda: op("Min", op("Relu", x), number(1)),
                gelu,
                tanh_gelu,
            ]
        )()

    def affine(self, x, channels):
        model, rng = self.model, self.rng
        if rng.random() < 0.4:
            gain, offset, mean = (model.random(channels) for _ in range(3))
            gain = np.abs(gain) if rng.random() < 0.5 else gain
            variance = np.abs(model.random(channels)) + 0.5
            return model.op("BatchNormalization", x, gain, offset, mean, variance, epsilon=0.01)
        constant = self.by_channel(channels)
        if rng.random() < 0.2:
            return model.op("Div", x, np.abs(constant) + np.float32(0.5))
        return model.op(rng.choice(["Mul", "Add", "Sub"]), *rng.sample([x, constant], 2))

    def partner(self, x, channels=None):
        """Return a tensor with x's pixels: an earlier one, or a new Conv of one."""
        alike = [n for n, shape in self.shapes.items() if shape[2:] == self.shapes[x][2:]]
        fitting = [n for n in alike if channels in (None, self.shapes[n][1])]
        if self.rng.random() < 0.55:
            return self.rng.choice(fitting)
        other = self.rng.choice(alike)
        if channels and channels > 1 and self.rng.random() < 0.3:
            first = self.rng.randint(1, channels - 1)
            parts = [self.conv(other, self.shapes[other][1], n) for n in (first, channels - first)]
            return self.model.op("Concat", *parts, axis=1)
        return self.conv(other, self.shapes[other][1], channels or self.rng.randint(1, 7))

    def add(self, x, channels):
        op_type = self.rng.choice(["Add", "Add", "Add", "Sub", "Sum"])
        count = self.rng.randint(0, 3) if op_type == "Sum" else 1
        operands = [x, *(self.partner(x, channels) for _ in range(count))]
        if op_type == "Sum" and self.rng.random() < 0.3:
            operands.append(self.by_channel(channels))
        self.rng.shuffle(operands)
        return self.model.op(op_type, *operands)

    def concat(self, x, channels):
        parts = [x, *(self.partner(x) for _ in range(self.rng.randint(0, 3)))]
        self.rng.shuffle(parts)
        return self.model.op("Concat", *parts, axis=self.rng.choice([1, -1 - self.spatial]))

    def pool(self, x, channels):
        rng = self.rng
        window = {"kernel_shape": self.sizes(1, 2, 3, 4), "strides": self.sizes(1, 2, 2, 3)}
        window |= self.padding()
        if rng.random() < 0.3:
            window = {"kernel_shape": self.sizes(3), "pads": self.sizes(1) * 2}
        window["ceil_mode"] = rng.randint(0, 1)
        if rng.random() < 0.5:
            return self.model.op("MaxPool", x, **window)
        return self.model.op("AveragePool", x, count_include_pad=rng.randint(0, 1), **window)

    def global_pool(self, x, channels):
        op_type = self.rng.choice(["GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"])
        axes = self.rng.choice([[-1], [2], list(range(2, 2 + self.spatial))])
        if op_type.startswith("Global"):
            return self.model.op(op_type, x)
        if self.model.opset < 18:
            return self.model.op(op_type, x, axes=axes)
        return self.model.op(op_type, x, np.array(axes))

    def resize(self, x, channels):
        rng, nothing = self.rng, np.zeros(0, np.float32)
        scales = np.array([1, 1, *self.sizes(1, 2, 2, 3, 3, 1.5, 2.1)], np.float32)
        transforms = ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]
        transforms += ["half_pixel_symmetric"] * (self.model.opset >= 19)
        transforms += ["tf_half_pixel_for_nn"] * (self.model.opset == 11)
        modes = {
            "mode": rng.choice(["nearest"] * 5 + ["linear"]),
            "coordinate_transformation_mode": rng.choice(transforms),
            "nearest_mode": rng.choice(
                ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
            ),
        }
        sizes = (scales * self.shapes[x]).astype(np.int64)
        return self.model.op(
            "Resize", x, nothing, *rng.choice([[scales], [nothing, sizes]]), **modes
        )

    def pad(self, x, channels):
        rng = self.rng
        amounts = np.array([0, 0, *self.sizes(0, 1, 2), 0, 0, *self.sizes(0, 1, 1, 2, -1)])
        value = np.float32(rng.choice([0, 0, 0, 0, 0.5]))
        padded = self.model.op(
            "Pad", x, amounts, value, mode=rng.choice(["constant"] * 7 + ["edge"])
        )
        return rng.choice([self.conv, self.pool, lambda padded, _: padded])(padded, channels)

    def split(self, x, channels):
        first = self.rng.randint(1, max(channels - 1, 1))
        sizes = [first, channels - first]
        if self.model.opset < 13:
            return self.model.op("Split", x, outputs=2, axis=1, split=sizes)
        return self.model.op("Split", x, np.array(sizes), outputs=2, axis=1)

    def slice(self, x, channels):
        rng = self.rng
        start, end = rng.randint(-channels - 1, channels), rng.choice([rng.randint(-3, 9), 2**62])
        numbers = start, end, rng.choice([1, 1, 1, 1, -1]), rng.choice([1, 1, 1, 1, 2, -1])
        return self.model.op("Slice", x, *(np.array([number]) for number in numbers))

    def host_work(self, x, channels):
        op = self.model.op
        return self.rng.choice(
            [
                lambda: op("Softmax", x, axis=1),
                lambda: op("Abs", x),
                lambda: op("Mul", x, op("Tanh", self.partner(x, channels))),
                lambda: op("Add", x, self.model.random(*self.shapes[x][2:])),
                lambda: op("Add", x, op("GlobalAveragePool", x)),
                lambda: op("Concat", x, x, axis=-1),
            ]
        )()

    def rearrange(self, x, channels):
        op, rng, (batch, _, *size) = self.model.op, self.rng, self.shapes[x]
        last = [
            lambda y: op("Relu", y),
            lambda y: op("Add", y, self.model.random(channels)),
            lambda y: op("Concat", y, self.to_last(self.partner(x)), axis=-1),
            lambda y: op("MatMul", y, self.model.random(channels, 3, scale=0.5)),
        ]
        return rng.choice(
            [
                lambda: op(rng.choice(["Identity", "Dropout"]), x),
                lambda: self.to_first(rng.choice(last)(self.to_last(x))),
                lambda: self.to_last(x),
                lambda: op(
                    "Transpose", x, perm=[0, *rng.sample(range(1, len(size) + 2), len(size) + 1)]
                ),
                lambda: op(
                    "Reshape", x, np.array([batch, *rng.sample([channels, *size], len(size) + 1)])
                ),
            ]
        )()

    def head(self, x):
        """End some outputs as a classifier does."""
        model, rng, features = self.model, self.rng, int(np.prod(self.shapes[x][1:]))
        if rng.random() < 0.8 or features > 300:
            return x
        flat = model.op("Flatten", self.to_last(x) if rng.random() < 0.3 else x)
        if rng.random() < 0.3:
            return model.op("MatMul", flat, model.random(features, 5, scale=features**-0.5))
        weights = model.random(5, features, scale=features**-0.5)
        gemm = model.op("Gemm", flat, weights, model.random(5), transB=1, alpha=0.7, beta=1.5)
        return model.op("Relu", gemm) if rng.random() < 0.5 else gemm


class _OddGrower(_Grower):
    def image_size(self):
        return self.sizes(1, 1, 2, 4, 5, 8, 9)

    def moves(self):
        odd = [self.pick_pixels, self.zero_channels, self.padded_last, self.turn, self.shuffle]
        return super().moves() + [*odd, self.host_work, self.far_constants] * 2

    def pick_pixels(self, x, channels):
        rng = self.rng
        if rng.random() < 0.6:
            # Tried on its own: slicing an axis that a window left empty aborts onnxruntime.
            self.attempt(rng.choice([self.conv, self.transposed_conv, self.pool]))
            x = list(self.shapes)[-1]
        for _ in range(rng.randint(1, 2)):
            axes = rng.sample(range(2, 2 + self.spatial), rng.randint(1, self.spatial))
            choices = [(0, 2**62, 2), (0, -1, 3), (0, -1, 1), (1, 99, 1), (1, -1, 1), (1, 99, 2)]
            starts, ends, steps = np.array(rng.choices(choices, k=len(axes))).T
            x = self.model.op("Slice", x, starts, ends, np.array(axes), steps)
        return x

    def zero_channels(self, x, channels):
        before, after = (self.rng.randint(0, channels + 1) for _ in range(2))
        if self.rng.random() < 0.5:
            amounts = [0, before, *self.sizes(0, 0, 1), 0, after, *self.sizes(0, 0, 1)]
            return self.model.op("Pad", x, np.array(amounts))
        batch, _, *size = self.shapes[x]
        first, last = (np.zeros((batch, count, *size), np.float32) for count in (before, after))
        return self.model.op("Concat", first, x, last + self.rng.choice([0, 0, 1]), axis=1)

    def padded_last(self, x, channels):
        amounts = np.array([0, *self.sizes(0, 1), 0, 0, *self.sizes(0, 1, 2), 0])
        value = np.float32(self.rng.choice([0, 0, 0, -1]))
        padded = self.to_first(self.model.op("Pad", self.to_last(x), amounts, value))
        return self.rng.choice([self.conv, self.pool, lambda padded, _: padded])(padded, channels)

    def turn(self, x, channels):
        """Lay the pixels out as a row or as a column."""
        size = self.rng.sample([-1, 1][: self.spatial], self.spatial)
        return self.model.op("Reshape", x, np.array([0, 0, *size]))

    def shuffle(self, x, channels):
        op, (batch, _, *size) = self.model.op, self.shapes[x]
        groups = self.rng.choice([n for n in (2, 3, 4, channels) if channels % n == 0])
        grouped = op("Reshape", x, np.array([batch, groups, -1, *size]))
        mixed = op("Transpose", grouped, perm=[0, 2, 1, *range(3, 3 + self.spatial)])
        return op("Reshape", mixed, np.array(self.shapes[x]))

    def far_constants(self, x, channels):
        op, far = self.model.op, np.float32(self.rng.choice([65504, 1e9, 1e30]))
        return self.rng.choice(
            [
                lambda: op("Clip", op("Add", x, np.float32(0.5)), -far, far),
                lambda: op("Min", op("Max", x, -far), np.float32(0.5)),
                lambda: op("Mul", op("Div", x, far), far),
            ]
        )()


class _ProductGrower(_OddGrower):
    def moves(self):
        return super().moves() + [self.over_tokens, self.from_the_left, self.gemm, self.stack] * 6

    def reshape(self, x, *shape):
        return self.model.op("Reshape", x, np.array(shape))

    def weights(self, *shape):
        return self.model.random(*shape, scale=0.4)

    def finish(self, y, *bias_shape):
        """Perhaps add a bias and an activation."""
        op, rng = self.model.op, self.rng
        if rng.random() < 0.6:
            y = op("Add", *rng.sample([y, self.model.random(*bias_shape)], 2))
        return op(rng.choice(["Relu", "Tanh"]), y) if rng.random() < 0.4 else y

    def over_tokens(self, x, channels):
        op, rng, (batch, _, *size) = self.model.op, self.rng, self.shapes[x]
        if rng.random() < 0.5:
            tokens = self.to_last(x)
        else:
            tokens = op("Transpose", self.reshape(x, batch, channels, -1), perm=[0, 2, 1])
        if rng.random() < 0.3:
            tokens = op("Softmax", tokens, axis=-1)
        groupings = [[-1], [-1, 1], [batch, -1], [batch, *size], [1, size[0], batch, -1]]
        tokens = self.reshape(tokens, *rng.choice(groupings), channels)
        outputs = rng.choice([1, channels, channels, rng.randint(2, 9)])
        shape = [*[1] * rng.choice([0, 0, 1, 3]), channels, outputs]
        if outputs == 1 and rng.random() < 0.5:
            shape = [channels]
        y = self.finish(op("MatMul", tokens, self.weights(*shape)), outputs)
        if shape[-1] == outputs == channels > 1 and rng.random() < 0.5:
            y = op("Add", y, tokens)
        return self.to_first(self.reshape(y, batch, *size, outputs))

    def from_the_left(self, x, channels):
        op, rng, (batch, _, *size) = self.model.op, self.rng, self.shapes[x]
        outputs = rng.randint(1, 6)
        if rng.random() < 0.3:  # over the axis before the last, whatever that is
            return op("MatMul", self.weights(outputs, self.shapes[x][-2]), x)
        y = op("MatMul", self.weights(outputs, channels), self.reshape(x, batch, channels, -1))
        return self.reshape(self.finish(y, outputs, 1), batch, outputs, *size)

    def stack(self, x, channels):
        rng, (batch, _, *size) = self.rng, self.shapes[x]
        groups = rng.choice([n for n in range(1, channels + 1) if channels % n == 0])
        weights = self.weights(groups, rng.randint(1, 2), rng.randint(1, 3), channels // groups)
        parts = self.reshape(x, batch, groups, 1, channels // groups, -1)
        return self.reshape(self.model.op("MatMul", weights, parts), batch, -1, *size)

    def gemm(self, x, channels):
        op, rng, (batch, _, *size) = self.model.op, self.rng, self.shapes[x]
        left, last, turned = (rng.random() < 0.5 for _ in range(3))
        outputs, flags = rng.choice([channels, rng.randint(1, 6)]), ["transA", "transB"]

        def matrix(image, width, last):
            if last:
                return self.reshape(self.to_last(image), -1, width)
            return self.reshape(image, width, -1)

        shape = (outputs, channels)[:: 1 if left != turned else -1]
        operands = [matrix(x, channels, last), self.weights(*shape)][:: -1 if left else 1]
        attributes = {flags[left]: int(last == left), flags[not left]: int(turned)}
        if rng.random() < 0.3:
            other = (
                self.partner(x, channels)
                if outputs == channels
                else self.conv(x, channels, outputs)
            )
            operands.append(matrix(other, outputs, not left))
        elif rng.random() < 0.7:
            operands.append(self.model.random(*((outputs, 1) if left else (outputs,))))
            attributes["beta"] = rng.choice([1.0, 0.5])
        y = op("Gemm", *operands, alpha=rng.choice([1.0, 1.0, -0.7]), **attributes)
        if left:
            return self.reshape(y, batch, outputs, *size)
        return self.to_first(self.reshape(y, batch, *size, outputs))
