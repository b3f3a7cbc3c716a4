"""The body of a script's loop, for a quantiser."""

from gemmwatch.backends.scripts.dialect import Dialect
from gemmwatch.commands.explain.script.operands import E2M1, E4M3, Operands
from gemmwatch.commands.explain.script.plan import Inputs
from gemmwatch.ops.cases import Quantize
from gemmwatch.oracle import nvfp4
from gemmwatch.oracle.quantizer import slack

_NEAREST = (
    "def nearest(grid, values):  # even codes come first, and so win ties",
    "    grid = np.concatenate([grid[::2], grid[1::2]])",
    "    return grid[abs(values[..., None] - grid).argmin(-1)]",
)
# The values of a block, which has a 6 besides, and the scales, which are all normal.
_DRAWS = {
    Inputs.EXACT: ("rng.choice(E2M1, {})", "rng.choice(E4M3[8:], {})"),
    Inputs.MIDPOINT: (
        "rng.choice((E2M1[1:] + E2M1[:-1]) / 2, {})",
        "2.0 ** rng.integers(-6, 8, {})",
    ),
    Inputs.GAUSSIAN: ("rng.uniform(-6, 6, {})", "2.0 ** rng.uniform(-5, 8, {})"),
}


def make(
    dialect: Dialect, operands: Operands, case: Quantize, inputs: Inputs, update: bool = False
) -> None:
    code, blocks = dialect.code, case.elements // nvfp4.BLOCK
    values, scales = _DRAWS.get(inputs, _DRAWS[Inputs.GAUSSIAN])
    code.define(E2M1)
    code.define(E4M3)
    code.add(
        f"blocks = {values.format((blocks, nvfp4.BLOCK))}",
        f"blocks[np.arange({blocks}), rng.integers(16, size={blocks})] = rng.choice([-6, 6])",
        f"blocks *= {scales.format((blocks, 1))}",
    )
    shape = (*case.m, case.k)
    drawn = f"blocks.reshape({shape})"
    if case.global_scale:
        # Some quantisers work the global scale out themselves, so the data must imply it.
        scale = 0.25 if inputs in (Inputs.EXACT, Inputs.MIDPOINT) else 0.371
        code.add(f"blocks[-1:] = {nvfp4.LARGEST}")
        drawn += f" * {scale}"
    operands.upload(operands.floats("x", drawn, shape, case.x), update)
    if case.global_scale:
        largest = f"abs({dialect.host('x')}).max(initial=0.125)"
        code.add(f"x_global = float(np.float32({largest} / {nvfp4.LARGEST}))")


def call(dialect: Dialect, case: Quantize) -> None:
    dialect.code.add(f"result = {dialect.quantize(case)}")


def compare(dialect: Dialect, case: Quantize, inputs: Inputs, output: str) -> None:
    """Assign `got`, `want` and `allowed`. Codes are judged under the quantiser's own scales."""
    code, scaled = dialect.code, " / x_global" * case.global_scale
    code.define(*_NEAREST)
    scales = dialect.host("result['scales']")
    code.add(
        f"blocks = {dialect.host('x')}.reshape(-1, 16){scaled}",
        f"scales = np.append(E4M3, np.nan)[{scales}.astype(int).clip(0, 127).reshape(-1, 1)]",
    )
    if output == "scales":
        grid = "E4M3"
        code.add("got, ideal = scales, abs(blocks).max(1, keepdims=True) / 6")
    else:
        grid = "E2M1"
        pairs = dialect.host(dialect.as_bytes("result['codes']"))
        code.add(
            f"pairs = {pairs}.astype(int)",
            "got = E2M1[np.stack([pairs & 15, pairs >> 4], -1).reshape(-1, 16)]",
            "ideal = blocks / scales",
        )
    code.add(f"want = nearest({grid}, ideal)")
    if inputs is Inputs.MIDPOINT and output == "codes":
        code.add("allowed = 0  # the scales are powers of two, so the division is exact")
    else:
        margin = f"{1.05 * slack(case.dtype.info):.3g}"
        ends = (f"nearest({grid}, ideal * (1 {sign} {margin}))" for sign in "+-")
        code.add(f"allowed = abs({' - '.join(ends)})  # either way, near a midpoint")
