"""The body of a script's loop, for a product."""

from collections.abc import Callable

from gemmwatch.backends.scripts.dialect import Dialect
from gemmwatch.commands.explain.script.operands import Operands
from gemmwatch.commands.explain.script.plan import Inputs, Plan
from gemmwatch.commands.explain.script.tolerance import Tolerance
from gemmwatch.ops.cases import NVFP4, Gemm, Linear, Recipe
from gemmwatch.ops.layouts import REPEATING
from gemmwatch.ops.recipe_probes import RecipeExactProbes, RecipeProbe, noisy_outputs
from gemmwatch.oracle.contract import Bound
from gemmwatch.oracle.exact import exact_terms
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.rng import Rng

_EXACT_TERMS = exact_terms(Dtype.BF16.info)
_ALWAYS_EXACT = 1 << Dtype.BF16.info.precision  # terms of ±1, even if all have one sign
# A mask that keeps 16 terms on average keeps more than 64 with a chance below 1e-19.
_SPARSE_TERMS, _MOST_SPARSE_TERMS = 16, 64
_BESIDE_INTEGER = 0.01  # a recipe's global scales leave fp32 roundings, of 0.0005 at most
_FACTORS = {"y": ("x", "w"), "dx": ("dy", "w"), "dw": ("dy", "x"), "db": ("", "dy")}


class Product:
    """One output of the last step, as the product of two matrices, `left` and `right`."""

    def __init__(self, plan: Plan, dialect: Dialect, output: str) -> None:
        case = plan.steps[-1]
        assert isinstance(case, Gemm)
        self._plan, self._dialect, self._code = plan, dialect, dialect.code
        self._case, self._output, self._terms = case, output, case.terms(output)
        self._bias = output == "y" and "b" in case.layouts
        self._recipe = isinstance(case, Linear) and case.recipe is not Recipe.NONE
        self._noisy = isinstance(case, Linear) and output in noisy_outputs(case)
        self._maskable = not {*REPEATING} & {*case.layouts.values()} and not isinstance(case, NVFP4)

    @property
    def _exact(self) -> bool:
        """Whether every order of summation gives the same bits."""
        short = self._terms <= _ALWAYS_EXACT or self._case.dtype is Dtype.FP32 or self._maskable
        return self._plan.inputs is Inputs.EXACT and short and not isinstance(self._case, NVFP4)

    @property
    def density(self) -> float:
        """The share of the terms that one call has."""
        kept = self._terms
        if self._maskable and self._plan.inputs is Inputs.SPARSE:
            kept = _SPARSE_TERMS
        elif self._exact and self._case.dtype is not Dtype.FP32 and self._terms > _EXACT_TERMS:
            kept = _EXACT_TERMS // 2
        return min(kept / self._terms, 1) if self._terms else 1

    def masks(self) -> dict[str, str]:
        case, name = self._case, "w" if self._output in ("y", "dx") else "dy"
        if self._noisy and self._output == "dw":
            # One value in each 16 rows survives the Hadamard transform.
            rows = f"np.arange({case.rows}).reshape({(*case.m, 1)})"
            mask = f" * ({rows} % 16 == rng.integers(16))"
            return {each: mask for each in ("x", "dy") if case.layouts[each] not in REPEATING}
        mask = f" * (rng.random({case.shape(name)}) < {self.density:.2g})"
        return {name: mask} if self.density < 1 else {}

    def expect(self, operands: Operands) -> None:
        """Assign `want` and `allowed`."""
        code, plan = self._code, self._plan
        ones = f"np.ones((1, {self._case.rows}))"
        code.add(f"left, right = {', '.join(self._factors(operands.values, ones))}")
        if self._bias:
            code.add(f"bias = {operands.values('b')}")
        # A BLAS may skip zeros, and so lose a NaN.
        product = 'np.einsum("ik,kj", {}, {})' if plan.inputs is Inputs.NON_FINITE else "{} @ {}"

        def multiply(left: str, right: str) -> str:
            return self._grouped(left, right, product.format, "np.concatenate", "np.stack")

        code.add(f"want = {multiply('left', 'right')}" + " + bias" * self._bias)
        if self._noisy:
            assert isinstance(self._case, Linear)
            probe = RecipeExactProbes(self._case, Rng("")).next()
            assert isinstance(probe, RecipeProbe)
            noise = probe.noise[self._output].allowed(1)
            slack = f"{1.05 * noise + _BESIDE_INTEGER:.3g} + {2 * self._case.dtype.info.unit:.2g}"
            code.add(f"allowed = {slack} * abs(want)  # for stochastic rounding")
        elif self._exact:
            allowed = _BESIDE_INTEGER if self._recipe else 0
            code.add(f"allowed = {allowed}  # these sums of small integers are exact in any order")
        else:
            mass = multiply("abs(left)", "abs(right)") + " + abs(bias)" * self._bias
            limit = Tolerance.of(self._bound, self._bounded_terms, self._bias)
            size = "(abs(want) + abs(bias))" if self._bias else "abs(want)"
            code.add(
                f"mass = {mass}",
                f"allowed = {limit.per_result} * {size} + {limit.per_mass} * mass + {limit.floor}"
                f"  # {self._allowance}",
            )

    def right(self) -> str:
        """An expression for the elements of `got` that are right."""
        close, inputs = "abs(got - want) <= allowed", self._plan.inputs
        if self._exact or self._noisy:
            return close
        if inputs is Inputs.NON_FINITE:
            if reason := self._plan.contract.nan_for_infinity:
                nan, comment = "np.isnan(got)", f"  # {reason}"
            else:
                nan, comment = "np.isnan(got) & np.isnan(want)", ""
            return f"np.where(np.isfinite(want), {close}, {nan} | (got == want)){comment}"
        largest = self._case.dtype.info.largest
        if inputs in (Inputs.WIDE, Inputs.EVERY_SCALE) or 16 * self._terms > largest / 8:
            return f"({close}) | (mass > {largest / 10:.1g}) & ~np.isfinite(got)  # may overflow"
        return close

    def got(self) -> str:
        case, values = self._case, self._dialect.host(self._output)
        if case.grouped and self._output != "dw" and case.rows > sum(case.m):
            values += "[: ends[-1]]"
        return f"{values}.reshape(want.shape)"

    def through_matmul(self, operands: Operands) -> None:
        """Assign the output, with nothing but plain products of matrices."""
        case, dialect = self._case, self._dialect

        def tensor(name: str) -> str:
            values = operands.values(name)
            return dialect.tensor(values, case.dtype) if values.endswith("_values") else name

        ones = dialect.tensor(f"np.ones((1, {case.rows}))", case.dtype)
        self._code.add(f"first, second = {', '.join(self._factors(tensor, ones))}")
        multiply = f"{dialect.matmul}({{}}, {{}})".format
        product = self._grouped("first", "second", multiply, dialect.concatenate, dialect.stack)
        self._code.add(f"{self._output} = {product}" + " + b" * self._bias)

    def _factors(self, values: Callable[[str], str], ones: str) -> list[str]:
        case, factors = self._case, []
        for place, name in enumerate(_FACTORS[self._output]):
            factor = values(name) if name else ones
            if name in ("x", "dy") and len(case.shape(name)) != 2:
                factor += f".reshape({case.rows}, {case.shape(name)[-1]})"
            if (self._output, place) in (("y", 1), ("dw", 0)):
                factor += ".swapaxes(1, 2)" if case.grouped and name == "w" else ".T"
            factors.append(factor)
        return factors

    def _grouped(
        self, left: str, right: str, multiply: Callable[..., str], concatenate: str, stack: str
    ) -> str:
        if not self._case.grouped:
            return multiply(left, right)
        spans = "zip([0, *ends.tolist()], ends.tolist())"
        if self._output == "dw":
            return f"{stack}([{multiply(f'{left}[:, i:j]', f'{right}[i:j]')} for i, j in {spans}])"
        each = multiply(f"{left}[i:j]", f"{right}[group]")
        return f"{concatenate}([{each} for group, (i, j) in enumerate({spans})])"

    @property
    def _bound(self) -> Bound:
        case = self._case
        contract = self._plan.contract.strict() if self._plan.strict else self._plan.contract
        late = isinstance(case, NVFP4) and case.global_scale
        return Bound(case.dtype.info, contract, late, case.has_equal_terms(self._output))

    @property
    def _bounded_terms(self) -> int:
        sparse = self._plan.inputs is Inputs.SPARSE and self.density < 1
        # Scattered terms may each have a rounded partial sum of their own.
        few = sparse and not self._bound.partials(self._terms)
        return min(self._terms, _MOST_SPARSE_TERMS) if few else self._terms

    @property
    def _allowance(self) -> str:
        bound = self._bound
        extras = {
            f"{bound.contract.operand_bits}-bit operands": (
                bound.contract.operand_bits < bound.format.precision
            ),
            "rounded partial sums": bound.partials(self._terms) > 0,
        }
        return ", ".join(["for fp32 sums in any order", *filter(extras.get, extras)])
