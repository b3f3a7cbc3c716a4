"""Which kernels MLX chooses on Metal, by mlx/backend/metal/ up to 0.32.1.

Every quantised kernel there sums in fp32. Two of them, `qmm_splitk` and `qvm_split_k`, write
partial sums in x's format and add them in it. Only `quantized_matmul` reaches those two.
"""

import math
import re
from dataclasses import replace

from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import Layout
from gemmwatch.ops.options import Entry
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype

_TILE = 32
_THREADGROUPS = 512  # that `qmm_splitk` aims at
_HAS_SPLIT_K, _RETUNED = (0, 31, 2), (0, 32, 1)
_HAS_MATRIX_UNITS = (0, 30, 0)


def generation(architecture: str) -> int:
    """13 for the M1's applegpu_g13g. A virtual machine's air64_v27 names none, and gets 0."""
    found = re.match(r"applegpu_g(\d+)", architecture)
    return int(found[1]) if found else 0


def uses_matrix_units(architecture: str, version: tuple[int, ...], macos: str) -> bool:
    """`is_nax_available`: from the M5, and from the A19 among the phones' chips."""
    first = 18 if architecture.endswith("p") else 17
    system = tuple(map(int, re.findall(r"\d+", macos)))
    return generation(architecture) >= first and version >= _HAS_MATRIX_UNITS and system >= (26, 2)


def quantized_contract(
    case: Case, output: str, usual: Contract, version: tuple[int, ...], architecture: str
) -> Contract:
    """Of `quantized_matmul` and `gather_qmm`, given the usual one of the device's products."""
    if output not in ("y", "dx"):
        return usual
    gathers = case.grouped and case.entry in (Entry.PLAIN, Entry.DGRAD)
    found = replace(usual, partials=0 if gathers else partials(case, output, version, architecture))
    by_vector = gathers or _matrix_rows(case, case.x) < _vector_limit(case, version, architecture)
    if output == "y" and case.block_format.biased and case.dtype is not Dtype.FP32 and by_vector:
        # `qmv` multiplies a bias by a sum of x, of which `load_vector` adds up to eight values in
        # x's format. Seven roundings cost less than cutting one bit from both operands does.
        return replace(found, operand_bits=case.dtype.info.precision - 1)
    return found


def partials(case: Case, output: str, version: tuple[int, ...], architecture: str) -> int:
    """How many rounded partial sums make up an element of `quantized_matmul`'s `output`, or 0."""
    if output == "dx":
        return _qvm_parts(case)
    if version < _HAS_SPLIT_K or not case.n or len(case.groups) > 1:
        return 0
    if case.rows < _vector_limit(case, version, architecture):
        return 0
    step = max(case.block_format.block, _TILE if version >= _RETUNED else 0)
    tiles = math.ceil(case.rows / _TILE) * math.ceil(case.n / _TILE)
    most = min(_THREADGROUPS // tiles, case.k // step)
    return next((parts for parts in range(most, 1, -1) if case.k % (parts * step) == 0), 0)


def _matrix_rows(case: Case, layout: Layout) -> int:
    """In one entry of the batch. The leading dimensions of a strided operand may stay a batch."""
    if case.grouped:
        return case.m[0] // 2 if case.entry is Entry.BROADCAST else case.m[0]
    return case.rows if layout is Layout.CONTIGUOUS else math.prod(case.m[-1:])


def _qvm_parts(case: Case) -> int:
    if _matrix_rows(case, case.dy) >= 4 or case.n < 1024:
        return 0
    return 32 if case.n > 8192 else 8


def _vector_limit(case: Case, version: tuple[int, ...], architecture: str) -> int:
    """`get_qmv_batch_limit`: fewer rows than this go to a matrix-vector kernel."""
    family, side = generation(architecture), max(case.n, case.k)
    if architecture.endswith("d"):  # an Ultra
        limits = 32, 18, 12
    elif family >= 15 and version >= _RETUNED:
        limits = (33, 25, 13) if family >= 17 else (13, 15, 13)
    else:
        limits = (14, 10, 6) if family in (13, 14) else (18, 12, 10)
    return limits[0 if side <= 2048 else 1 if side <= 4096 else 2]
