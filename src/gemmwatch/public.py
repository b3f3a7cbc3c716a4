"""The public names. docs/kernels.md describes those for a kernel, and docs/suite.md the rest."""

# ruff: noqa: F401
from gemmwatch.api.findings import Findings
from gemmwatch.api.judging import CaseId, assert_correct, cases, check
from gemmwatch.auditing.block import audit
from gemmwatch.backends.declaring import kernel
from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import (
    NVFP4,
    REPEATED_CALLS,
    Case,
    GroupedMM,
    GroupedNVFP4,
    Linear,
    Matmul,
    Quantize,
    Sequence,
    case_of,
)
from gemmwatch.ops.ids import parse_id
from gemmwatch.ops.layouts import BATCH_LAYOUTS, Layout
from gemmwatch.ops.options import Entry, Form, Grad, ModeName, Operands, Parallel, Pass, Recipe
from gemmwatch.ops.probe import ProbeKind
from gemmwatch.oracle.formats import Dtype, Fp8, Scales
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Deviation, Kind, Scale
from gemmwatch.runner.asv_tracks import asv_tracks
from gemmwatch.suite.budgets import Axis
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
from gemmwatch.suite.lattice import Lattice
from gemmwatch.suite.models import DENSE, MIXTURE
from gemmwatch.suite.pairwise import pairwise
from gemmwatch.suite.reports import Report
