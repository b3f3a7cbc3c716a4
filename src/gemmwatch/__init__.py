"""Track the speed and the correctness of GEMM kernels across builds of their libraries.

These are the public names, which are all that a file of the suite needs; docs/cases.md describes
them. Each is imported when it is first used, so that `import gemmwatch` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gemmwatch.ops.cases import (
        NVFP4,
        REPEATED_CALLS,
        Case,
        Form,
        Grad,
        GroupedMM,
        GroupedNVFP4,
        Linear,
        Operands,
        Pass,
        Quantize,
        Recipe,
        Sequence,
    )
    from gemmwatch.ops.ids import parse_id
    from gemmwatch.ops.layouts import Layout
    from gemmwatch.ops.probe import ProbeKind
    from gemmwatch.oracle.formats import Dtype
    from gemmwatch.oracle.rng import Rng
    from gemmwatch.records.record import Deviation, Kind, Scale
    from gemmwatch.runner.asv_tracks import asv_tracks
    from gemmwatch.suite.error_sizes import rounding_explains
    from gemmwatch.suite.features import (
        BACKWARD,
        LADDER,
        LAYOUTS,
        PAST_POWERS,
        mostly_contiguous,
        one_of,
        random_dimensions,
        random_groups,
        random_sizes,
    )
    from gemmwatch.suite.models import DENSE, MIXTURE
    from gemmwatch.suite.pairwise import pairwise
    from gemmwatch.suite.reports import Report

__all__ = [
    "BACKWARD",
    "DENSE",
    "LADDER",
    "LAYOUTS",
    "MIXTURE",
    "NVFP4",
    "PAST_POWERS",
    "REPEATED_CALLS",
    "Case",
    "Deviation",
    "Dtype",
    "Form",
    "Grad",
    "GroupedMM",
    "GroupedNVFP4",
    "Kind",
    "Layout",
    "Linear",
    "Operands",
    "Pass",
    "ProbeKind",
    "Quantize",
    "Recipe",
    "Report",
    "Rng",
    "Scale",
    "Sequence",
    "asv_tracks",
    "mostly_contiguous",
    "one_of",
    "pairwise",
    "parse_id",
    "random_dimensions",
    "random_groups",
    "random_sizes",
    "rounding_explains",
]
# The lowest layers come first, so that no name brings in more than it needs.
_HOMES = (
    "oracle.formats",
    "oracle.rng",
    "ops.cases",
    "ops.ids",
    "ops.layouts",
    "ops.probe",
    "records.record",
    "suite.error_sizes",
    "suite.features",
    "suite.models",
    "suite.pairwise",
    "suite.reports",
    "runner.asv_tracks",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gemmwatch' has no attribute {name!r}")
    modules = (import_module(f"gemmwatch.{home}") for home in _HOMES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
