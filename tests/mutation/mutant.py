"""A kernel that stands in for a library's own, where its trigger fires."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gemmwatch.records.record import Kind

STRUCTURE, PRECISION = Kind.STRUCTURE, Kind.PRECISION
EVERY_PRODUCT = "y dx dw"

_OPS = {
    "linear": ("torch", "linear"),
    "grouped_mm": ("torch", "grouped_mm"),
    "nvfp4_quantize": ("torch", "nvfp4_quantize"),
    "quantized_matmul": ("mlx", "nvfp4"),
    "qqmm": ("mlx", "nvfp4"),
    "gather_qmm": ("mlx", "nvfp4"),
    "gather_mm": ("mlx", "grouped_mm"),
    "segmented_mm": ("mlx", "grouped_mm"),
    "quantize": ("mlx", "nvfp4_quantize"),
}


@dataclass(frozen=True)
class Mutant:
    entry: str
    name: str
    outputs: str
    """Those that `kernel` computes, with spaces between."""
    kernel: Callable
    when: Callable = lambda site: site.flops > 0
    kind: Kind = STRUCTURE
    blamed: str = ""
    """What a finding may name, if not `outputs`."""
    first: Callable = lambda case: False
    """The cases to try first, which saves time and changes no verdict."""

    package = property(lambda self: _OPS[self.entry][0])
    op = property(lambda self: _OPS[self.entry][1])

    def __str__(self):
        return f"{self.entry}-{self.name}".replace(" ", "_")

    def fires(self, site):
        return site.output in self.outputs.split() and bool(self.when(site))


linear = partial(Mutant, "linear")
grouped_mm = partial(Mutant, "grouped_mm")
