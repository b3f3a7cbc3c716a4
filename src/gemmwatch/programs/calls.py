"""A call of a library, as the hooks describe it."""

from dataclasses import dataclass, field
from typing import Any

from gemmwatch.errors import Unsupported
from gemmwatch.oracle.formats import Dtype
from gemmwatch.programs.strides import Strided

Event = dict[str, Any]
"""A line of the log, which `hooks.log` describes."""

_DTYPES = {dtype.info.name: dtype for dtype in Dtype}


@dataclass(frozen=True)
class Call:
    library: str
    op: str
    family: str
    device: str
    """The method of `Arithmetic` that has its contract."""
    kind: str
    tensors: dict[str, Strided]
    options: dict[str, Any]
    """The arguments that are no tensors. If `output` is dx or dw, the result is that gradient."""
    indices: dict[str, list[int]] = field(default_factory=dict)
    """The values of the tensors that say which rows go to which group."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Of the process when it made the call, as `Library.facts` gives them."""

    @classmethod
    def of(cls, described: Event) -> "Call":
        names = [described[name] for name in ("library", "op", "family", "device", "kind")]
        library, op, family, device, kind = names
        tensors = {name: Strided.of(held) for name, held in described["tensors"].items()}
        options, indices = described["options"], described.get("indices", {})
        return cls(
            library, op, family, device, kind, tensors, options, indices, described.get("facts", {})
        )

    @property
    def backend(self) -> str:
        return "mlx" if self.library == "mlx" else self.device.replace("_", "-")

    @property
    def output(self) -> str:
        return str(self.options.get("output", "y"))

    def dtype(self, *names: str) -> Dtype:
        """That in which these operands are multiplied. MLX takes any mixture of them to fp32."""
        found = sorted({self.tensors[name].dtype for name in names if name in self.tensors})
        mixed = len(found) > 1
        if not {*found} <= {*_DTYPES} or (mixed and self.library != "mlx"):
            raise Unsupported(f"in {' and '.join(found)}")
        return Dtype.FP32 if mixed else _DTYPES[found[0]]


def dtype_named(name: str) -> Dtype:
    if name not in _DTYPES:
        raise Unsupported(f"with a result in {name}")
    return _DTYPES[name]
