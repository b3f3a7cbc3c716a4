"""What an audit found."""

from dataclasses import dataclass, field
from pathlib import Path

from gemmwatch.programs.coverage import Coverage


@dataclass(frozen=True)
class Place:
    """Where and when a call was made."""

    file: str
    line: int
    source: str
    """That line of the user's code."""
    layer: str
    step: int
    """How many calls had then used the layer's weight, or the last weight that lasts; 0 if none."""
    call: int
    """Its number among the products of its process."""
    backward: bool
    rank: int | None


@dataclass(frozen=True)
class Elements:
    """Rows are those of the result with its leading dimensions as one."""

    wrong: int
    compared: int
    total: int
    rows: list[tuple[int, int]]
    """Runs, each from its first row to its last."""
    columns: list[tuple[int, int]]
    example: tuple[int, ...]
    got: float
    wanted: float
    allowed: float


@dataclass
class Finding:
    """The first wrong call of one op, dtype and shape of weight, and a count of the others."""

    op: str
    output: str
    backend: str
    python: str
    case: str
    """Its id; empty if no case can state the call."""
    differences: list[str]
    """Between the call and the case."""
    place: Place
    elements: Elements | None
    """None if the result has the wrong shape."""
    detail: str
    wrong_calls: int = 0
    judged_calls: int = 0
    weights: int = 0
    """How many different weights the wrong calls had."""
    ranks: list[int] = field(default_factory=list)
    replay: Path | None = None
    not_kept: str = ""
    """Why its operands could not be written."""
    passes_alone: bool | None = None
    """Whether its case is right in a fresh process; None if that was not tried."""


@dataclass(frozen=True)
class NonFinite:
    """The first NaN or infinity that was no kernel's fault."""

    op: str
    tensor: str
    """x, w, b or dy; or y, if the product itself is too large for its dtype."""
    place: Place
    last_clean: int
    """The number of the last call before it that was judged; 0 if there was none."""


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    """In the order in which they were first seen."""
    non_finite: NonFinite | None = None
    judged_calls: int = 0
    whole_calls: int = 0
    """Those of them whose every element was covered."""
    seen: Coverage = field(default_factory=Coverage)
    libraries: tuple[str, ...] = ()

    @property
    def coverage(self) -> float:
        """The share of matmul FLOPs, from 0 to 1, in calls of a kind that was verified."""
        return self.seen.share
