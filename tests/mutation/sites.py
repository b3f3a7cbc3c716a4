"""What a dispatcher knows when it picks a kernel: shapes, dtype and strides, but no values.

A trigger is a function of a site. A patch builds the site from the tensors that it is given; the
hunt builds it from a case, to skip those on which the trigger cannot fire.
"""

import math
from dataclasses import dataclass, field

from gemmwatch.ops.layouts import view_of
from gemmwatch.ops.options import Form, Operands
from gemmwatch.oracle.formats import Dtype


@dataclass(frozen=True)
class Site:
    output: str
    dtype: Dtype
    lead: tuple
    n: int
    k: int
    groups: tuple = ()
    bias: bool = False
    global_scale: bool = False
    direct: bool = False
    """The weight-gradient form of grouped_mm was called by the user, not by autograd."""
    views: dict = field(default_factory=dict)

    m = property(lambda self: math.prod(self.lead))
    rank = property(lambda self: len(self.lead) + 1)
    flops = property(lambda self: self.m * self.n * self.k)
    fp32 = property(lambda self: self.dtype is Dtype.FP32)
    bf16 = property(lambda self: self.dtype is Dtype.BF16)
    fp16 = property(lambda self: self.dtype is Dtype.FP16)
    half = property(lambda self: not self.fp32)
    spare = property(lambda self: self.m - sum(self.groups))

    @property
    def terms(self):
        return {"y": self.k, "dx": self.n}.get(self.output, max(self.groups or (self.m,)))

    def multiples(self, step):
        return self.flops > 0 and not (self.m % step or self.n % step or self.k % step)

    def strides(self, name):
        """Innermost first; an axis of length 1 has no stride to speak of."""
        view = self.views.get(name)
        pairs = zip(view.shape, view.strides, strict=True) if view else ()
        return [stride if size > 1 else None for size, stride in pairs][::-1]

    def transposed(self, name):
        strides = self.strides(name)
        return len(strides) > 1 and (strides[0] or 0) > 1 and 1 in strides[1:]

    def padded(self, name):
        inner, outer, *_ = *self.strides(name), None, None
        return inner == 1 and (outer or 0) > self.views[name].shape[-1]

    def stepped(self, name):
        strides = [stride for stride in self.strides(name) if stride is not None]
        return bool(strides) and min(strides) > 1

    def repeated(self, name):
        return 0 in self.strides(name)

    def misaligned(self, name, alignment=16):
        size = self.dtype.info.itemsize
        return name in self.views and self.views[name].offset * size % alignment > 0


def sites_of(case):
    if case.quantizes:
        known = {"global_scale": case.global_scale}
        return [Site(output, case.dtype, case.m, 1, case.k, **known) for output in case.outputs]
    known = {
        "groups": case.m if case.grouped else (),
        "bias": case.bias,
        "global_scale": bool(case.quantized) and case.global_scale,
        "direct": case.form is Form.WGRAD,
        "views": {
            name: view_of(layout, case.shape(name), repeats_rows=name != "b")
            for name, layout in case.layouts.items()
        },
    }
    lead = case.shape("x")[:-1]
    return [Site(output, case.dtype, lead, case.n, case.k, **known) for output in case.outputs]


def entry_of(case, package):
    """The public function through which `package` runs `case`."""
    if package == "torch":
        return case.op
    if case.op == "grouped_mm":
        return "segmented_mm" if case.form is Form.WGRAD else "gather_mm"
    if case.quantized is Operands.XW:
        return "qqmm"
    if case.quantized:
        return "gather_qmm" if case.grouped else "quantized_matmul"
    return "quantize" if case.quantizes else "matmul"
