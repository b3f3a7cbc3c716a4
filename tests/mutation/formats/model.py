"""A NumPy kernel for every format, with a hook at each of its steps.

It shares no arithmetic with the judge: codes are decoded and rounded by ml_dtypes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import ml_dtypes  # noqa: F401
import numpy as np

from gemmwatch.backends.backend import Backend
from gemmwatch.backends.device import Device
from gemmwatch.backends.kernel import Kernel
from gemmwatch.ops.options import Entry
from gemmwatch.ops.routing import routing_of
from gemmwatch.oracle.contract import Contract
from gemmwatch.records.record import Scale


@dataclass(frozen=True)
class Variant:
    op: str
    name: str
    hooks: dict[str, Callable] = field(default_factory=dict)
    """By step, a function of the case and the step's values that takes the step's place."""
    when: Callable = lambda case: True

    def __str__(self):
        return f"{self.op}-{self.name}".replace(" ", "_")

    def fires(self, case):
        return case.op == self.op and case.rows * case.k > 0 and bool(self.when(case))


class Host(Device):
    """NumPy as a device. Its kernels compute their own gradients."""

    name = package = "numpy"
    word, scale = "uint32", Scale.CPU

    def describe(self):
        raise NotImplementedError

    def contract(self, dtype, gradient=""):
        return Contract()

    def upload(self, array):
        return array.copy()

    def view(self, memory, view):
        bits = memory.view(f"u{memory.itemsize}")[view.offset :]
        steps = [stride * memory.itemsize for stride in view.strides]
        return np.lib.stride_tricks.as_strided(bits, view.shape, steps).view(memory.dtype)

    def overwrite(self, memory, array):
        memory[...] = array

    def download(self, tensor):
        return tensor

    def poison(self, sizes):
        pass

    def forward(self, function, arguments):
        return lambda: function(**arguments)

    def backward(self, function, arguments, names, dy):
        return function(**arguments), lambda: function(**arguments, wanted=names)

    def synchronize(self):
        pass


def rounded(values, type):
    return values.astype(type.storage).astype(np.float32)


def to_bits(codes, bits):
    return np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")


def unpacked(case, words, bits):
    stream = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), bitorder="little")
    codes = np.packbits(stream.reshape(-1, bits), axis=1, bitorder="little")
    return codes.reshape(*words.shape[:-1], case.k)


def code_values(case, codes, element):
    if element.name.startswith("uint"):
        return codes.astype(np.float32)
    return codes.view(element.name).astype(np.float32)


def by_element(case, by_block, format, shape):
    rows = np.arange(shape[-2]) // (format.rows or shape[-2] or 1)
    columns = np.arange(shape[-1]) // (format.block or shape[-1] or 1)
    return by_block[..., rows, :][..., columns]


def multiplied(case, a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def plain(case, values, *rest):
    return values


STEPS = {
    "unpack": unpacked,
    "decode": code_values,
    "spread": by_element,
    "combine": lambda case, codes, scales, biases: codes.astype(np.float64) * scales + biases,
    "multiply": multiplied,
    "layer": lambda case, x, w, parts: None,
    "round": lambda case, values: values.astype(case.result.storage),
}
"""Other steps pass their value on: NAME_given, NAME_codes, NAME_scales, NAME_biases, NAME, y..."""


class Model:
    def __init__(self, case, hooks):
        self.case, self.hooks = case, hooks

    def __call__(self, step, *values):
        return self.hooks.get(step, STEPS.get(step, plain))(self.case, *values)

    def parts(self, name, codes, scales, biases=None):
        """The codes' values, and the scale and the bias of each."""
        case, format = self.case, self.case.format_of(name)
        shape = (case.x_rows, case.k) if name == "x" else (len(case.groups), case.n, case.k)
        codes = self(f"{name}_given", codes)
        codes = self("unpack", codes, format.element.bits) if format.packed else codes
        codes = self(f"{name}_codes", np.array(codes).view(np.uint8).reshape(shape))
        found = [self("decode", codes, format.element)]
        for part, held, neutral in (("scales", scales, 1), ("biases", biases, 0)):
            if held is None:
                found.append(np.float32(neutral))
                continue
            held = np.array(self(f"{name}_{part}_given", held))
            held = held.view(format.scale.name) if format.microscaled else held
            held = held.astype(np.float32).reshape(format.scales_shape(shape))
            found.append(self("spread", self(f"{name}_{part}", held), format, shape))
        return found

    def product(self, x, x_codes, x_scales, w_parts, dy, wanted):
        case = self.case
        parts = self.parts("w", *w_parts)
        w = self("w", self("combine", *parts))
        if x_codes is not None:
            x = self("combine", *self.parts("x", x_codes, x_scales))
        tokens = routing_of(case).rows if case.gathers else np.arange(case.rows)
        if x is not None:
            x = self("x", x.astype(np.float64).reshape(case.x_rows, case.k))[tokens]
        ends = np.cumsum(case.groups)
        groups = list(enumerate(map(slice, ends - case.groups, ends)))
        if not wanted and case.entry is not Entry.DGRAD:
            ys = []
            for at, rows in groups:
                own = [np.broadcast_to(part, w.shape)[at] for part in parts]
                y = self("layer", x[rows], w[at], own)
                ys.append(self("multiply", x[rows], w[at].T) if y is None else y)
            return self("round", self("y", np.concatenate(ys))).reshape(case.shape("y"))
        dy, w = dy.astype(np.float64).reshape(case.rows, case.n), self("w_for_dx", w, *parts)
        dx = np.zeros((case.x_rows, case.k))
        np.add.at(dx, tokens, np.concatenate([self("multiply", dy[r], w[g]) for g, r in groups]))
        found = {"x": self("dx", dx)}
        if "w_scales" in wanted:
            dw = self("dw", np.stack([dy[rows].T @ x[rows] for _, rows in groups]))
            blocks = (*dw.shape[:-1], case.k // case.group, case.group)
            found["w_scales"] = self(
                "dw_scales", (dw * self("codes_for_dw", parts[0])).reshape(blocks)
            ).sum(-1)
            found["w_biases"] = self("dw_biases", dw.reshape(blocks)).sum(-1)
        results = [self("round", found[name]).reshape(case.shape(name)) for name in wanted or "x"]
        return results if wanted else results[0]

    def quantize(self, x):
        case, format = self.case, self.case.block_format
        x = self("x", x.astype(np.float32).reshape(case.rows, case.k))
        seen, (rows, columns) = self("searched", x), format.scales_shape(x.shape)
        tall, wide = format.rows or case.rows, format.block or case.k
        padded = np.zeros((rows * tall, columns * wide), np.float32)
        padded[: case.rows, : case.k] = seen
        blocks = padded.reshape(rows, tall, columns, wide)
        least, most = (
            end((1, 3)) if blocks.size else np.zeros((rows, columns), np.float32)
            for end in (blocks.min, blocks.max)
        )
        usual = _usual_rule(format)
        scales, biases = self.hooks.get("rule", usual)(case, least, most)
        steps, offsets = (by_element(case, each, format, x.shape) for each in (scales, biases))
        ratios = self("ratios", (x - offsets) / np.where(steps == 0, np.inf, steps))
        codes = self("codes", self.hooks.get("encode", encoded)(case, ratios))
        if format.packed:
            stream = to_bits(codes, format.element.bits).reshape(-1)
            codes = np.packbits(stream, bitorder="little").view(np.uint32)
        codes = codes.reshape(*case.m, case.k * format.element.bits // (32 if format.packed else 8))
        scales = self("scales", scales).astype(format.scale.storage).reshape(case.shape("scales"))
        if format.microscaled:
            return scales.view(np.uint8), codes
        biases = self("biases", biases).astype(format.scale.storage).reshape(scales.shape)
        return (scales, codes, biases)[: len(case.outputs)]


def encoded(case, ratios):
    element = case.block_format.element
    if "int" in element.name:
        whole = np.clip(np.rint(ratios), element.least, element.largest)
        return whole.astype(np.int16).astype(np.uint8)
    return np.clip(ratios, -element.largest, element.largest).astype(element.name).view(np.uint8)


def amax(least, most):
    return np.maximum(-least, most)


def power_rule(exponent):
    """From a function of amax, as float64, and the element type."""

    def rule(case, least, most):
        sizes = np.maximum(amax(least, most).astype(np.float64), 2.0**-200)
        exponents = np.clip(exponent(sizes, case.block_format.element), -127, 127)
        return (2.0**exponents).astype(np.float32), 0 * most

    return rule


ocp_floor = power_rule(lambda size, element: np.floor(np.log2(size)) - element.max_exponent)


def quotient(case, least, most):
    return amax(least, most) / np.float32(case.block_format.element.largest), 0 * most


def least_to_most(case, least, most):
    return (most - least) / np.float32(case.block_format.element.largest), least


def _usual_rule(format):
    return least_to_most if format.biased else ocp_floor if format.microscaled else quotient


def backend_with(variant):
    def function(
        case,
        x=None,
        x_codes=None,
        x_scales=None,
        w_codes=None,
        w_scales=None,
        w_biases=None,
        dy=None,
        wanted=(),
    ):
        model = Model(case, variant.hooks if variant.fires(case) else {})
        if case.quantizes:
            return model.quantize(x)
        return model.product(x, x_codes, x_scales, (w_codes, w_scales, w_biases), dy, wanted)

    takes = ("indexed", "rows_per_index", "shuffled", "top_k")
    kernel = Kernel(function, lambda case: True, constants=lambda case: {"case": case})
    return Backend(Host(), [replace(kernel, takes=takes)], np.matmul)
