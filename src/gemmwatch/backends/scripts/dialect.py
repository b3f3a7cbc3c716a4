"""What a script needs to be told of a framework."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import ClassVar

from gemmwatch.backends.names import BACKENDS
from gemmwatch.backends.scripts.code import Code
from gemmwatch.ops.cases import Gemm, Quantize
from gemmwatch.ops.layouts import View
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype


class Dialect(ABC):
    """Each method gives an expression, or adds statements to `code`.

    The script's variables are named as `Probe.feed` names tensors, but `ends` is a NumPy array and
    a global scale is a number.
    """

    word: ClassVar[str]
    """The NumPy type in which packed codes are handed over."""
    matmul: ClassVar[str]
    """The plainest product of two matrices."""
    concatenate: ClassVar[str]
    stack: ClassVar[str]
    takes_decoded_x: ClassVar[bool] = False
    """Whether a kernel with two quantised operands quantises x itself."""

    def __init__(self, code: Code, device: str) -> None:
        self.code, self.device = code, device

    @abstractmethod
    def dtype(self, dtype: Dtype) -> str: ...

    @abstractmethod
    def tensor(self, array: str, dtype: Dtype | None) -> str:
        """Without a dtype, the array's own."""

    @abstractmethod
    def host(self, tensor: str) -> str:
        """A copy, as float64."""

    @abstractmethod
    def as_bytes(self, tensor: str) -> str: ...

    @abstractmethod
    def view(self, memory: str, view: View) -> str: ...

    @abstractmethod
    def overwrite(self, memory: str, tensor: str) -> None: ...

    def reset(self) -> None:
        """Undo the start-up modes that the adapter undoes. Only called where it found some."""
        raise NotImplementedError

    def tighten(self, contract: Contract) -> None:
        """Put the strict form of `contract` in force. Only called where there is a switch."""
        raise NotImplementedError

    @abstractmethod
    def call(self, case: Gemm, decoded: bool) -> None:
        """Assign each of the case's outputs. With `decoded`, NVFP4 operands come as x and w."""

    @abstractmethod
    def quantize(self, case: Quantize) -> str:
        """A dictionary of packed `codes` and `scales`."""

    def multiplies_decoded(self, emulated: bool) -> bool:
        """Whether the adapter itself decodes NVFP4 operands."""
        return False

    def is_matmul(self, case: Gemm) -> bool:
        """Whether the case's own call is `matmul` already."""
        return False


def dialect_of(backend: str, code: Code) -> Dialect:
    adapter = BACKENDS[backend]
    module = import_module(f"gemmwatch.backends.scripts.{adapter.framework}")
    dialect: Dialect = module.Script(code, adapter.device)
    return dialect
