"""Random convolutional networks, with what a scheme must place its integer nodes around."""

import random

import numpy as np

from tests.support.quantizable import gaussian, with_weights


def random_convolutional_network(seed):
    """Return a model, and a function that gives its feeds for a seed."""
    return _Network(random.Random(seed)).finished()


class _Network:
    """Every step keeps the picture's size, so that any two values can be joined."""

    def __init__(self, rng):
        self.rng, self.lines, self.weights = rng, [], {}
        self.opset = rng.choice([11, 13, 17, 21])

    def finished(self):
        values = [self.conv("x", 3)]
        for _ in range(self.rng.randint(2, 6)):
            values.append(self.step(*values[-1], values))
        outputs = {self.head(*values[-1])}
        if self.rng.random() < 0.4:
            outputs.add(f"float[n, ?, 8, 8] {self.rng.choice(values)[0]}")
        body = "\n".join(self.lines)
        text = f"g (float[n, 3, 8, 8] x) => ({', '.join(sorted(outputs))}) {{ {body} }}"
        model = with_weights(text, opset=self.opset, ir_version=10, **self.weights)
        return model, lambda seed: {"x": gaussian(16, 3, 8, 8, seed=seed)}

    def node(self, operator, *inputs):
        names = [value if isinstance(value, str) else self.stored(value) for value in inputs]
        self.lines.append(f"{(name := f'v{len(self.lines)}')} = {operator} ({', '.join(names)})")
        return name

    def stored(self, array):
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(array)
        return name

    def gaussian(self, *shape):
        """Return weights of which those of one output have a norm near 1."""
        flat = gaussian(shape[0], int(np.prod(shape[1:])), seed=self.rng.getrandbits(30))
        return flat.reshape(shape)

    def conv(self, value, width):
        rng = self.rng
        size, groups = rng.choice([1, 3]), rng.choice([1, 1, width, 2 - width % 2])
        channels = width if groups > 1 else rng.choice([8, 13, 24])
        inputs = [value, self.gaussian(channels, width // groups, size, size)]
        inputs += [self.gaussian(channels) / 8] * (rng.random() < 0.7)
        value = self.node(f"Conv <group = {groups}, pads = {[size // 2] * 4}>", *inputs)
        if rng.random() < 0.4:
            gain, shift, mean, variance = (self.gaussian(channels) / 8 for _ in range(4))
            value = self.node("BatchNormalization", value, gain + 1, shift, mean, variance + 1)
        return self.activation(value), channels

    def activation(self, value):
        match kind := self.rng.choice(["Relu", "Relu", "LeakyRelu", "Tanh", "Clip", "SiLU", ""]):
            case "Clip":
                return self.node("Clip", value, *np.float32(self.rng.choice([(0, 6), (-1, 1)])))
            case "SiLU":
                return self.node("Mul", value, self.node("Sigmoid", value))
        return self.node(kind, value) if kind else value

    def step(self, value, width, earlier):
        rng = self.rng
        other, other_width = rng.choice(earlier)
        match rng.randrange(8):
            case 0 if width == other_width:
                return self.activation(self.node("Add", value, other)), width
            case 0 | 1:
                return self.node("Concat <axis = 1>", value, other), width + other_width
            case 2:
                pool = rng.choice(["MaxPool", "AveragePool"])
                small = self.node(f"{pool} <kernel_shape = [2, 2], strides = [2, 2]>", value)
                resize = f'Resize <mode = "{rng.choice(["nearest", "linear"])}">'
                return self.node(resize, small, np.float32([]), np.float32([1, 1, 2, 2])), width
            case 3 if width % 2 == 0:
                count = ", num_outputs = 2" * (self.opset > 17)
                half = self.node(f"Split <axis = 1{count}>", value)
                self.lines[-1] = f"{half}_first, {self.lines[-1]}"
                return self.conv(half, width // 2)
            case 4:
                gate = self.node("Sigmoid", self.node("GlobalAveragePool", value))
                return self.node("Mul", value, gate), width
            case 5:
                return self.node("Transpose <perm = [0, 1, 3, 2]>", value), width
        return self.conv(value, width)

    def head(self, value, width):
        if (kind := self.rng.randrange(3)) == 0:
            return f"float[n, ?, 8, 8] {self.conv(value, width)[0]}"
        rows, weights = self.node("Flatten", value), self.gaussian(40, width * 64)
        if kind == 1:
            return f"float[n, 40] {self.node('MatMul', rows, weights.T.copy())}"
        return (
            f"float[n, 40] {self.node('Gemm <transB = 1>', rows, weights, self.gaussian(40) / 8)}"
        )
