"""Put a script together."""

import textwrap

from gemmwatch.backends.scripts.code import Code
from gemmwatch.backends.scripts.dialect import dialect_of
from gemmwatch.commands.explain.script import quantizer
from gemmwatch.commands.explain.script.gemm import Product
from gemmwatch.commands.explain.script.operands import Operands
from gemmwatch.commands.explain.script.plan import WRONG, Claim, Inputs, Plan, Route, Way
from gemmwatch.ops.cases import Case, Gemm, Quantize

SIGNAL = "killed by signal"
_MOST_ELEMENTS = 1 << 27  # over all calls; some seconds


def write(plan: Plan) -> str:
    """Without a docstring."""
    return _Writer(plan).text()


def with_docstring(script: str, summary: str) -> str:
    return "\n".join(textwrap.wrap(f'"""{summary}"""', 100)) + f"\n{script}"


def has_matmul_neighbour(plan: Plan) -> bool:
    case = plan.steps[-1]
    if not isinstance(case, Gemm) or plan.claim not in (Claim.VALUES, Claim.RETURNS):
        return False
    return not dialect_of(plan.backend, Code()).is_matmul(case)


class _Writer:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._case, self._code = plan, plan.steps[-1], Code()
        self._dialect = dialect_of(plan.backend, self._code)
        self._operands = self._operands_of(-1, plan.way is Way.GUARDED)
        self._output = plan.symptom.output
        self._product = None
        if isinstance(self._case, Gemm):
            own = self._output in self._case.outputs
            output = self._output if own else self._case.outputs[-1]
            self._product = Product(plan, self._dialect, output)

    def text(self) -> str:
        plan, code = self._plan, self._code
        code.use("import sys", "import numpy as np")
        self._supervise()
        if plan.traits[-1].was_reset:
            self._dialect.reset()
        if plan.strict:
            self._dialect.tighten(plan.contract)
        code.add("rng = np.random.default_rng(0)")
        if plan.route is Route.ROUND_TRIP:
            self._round_trip()
        else:
            self._loop()
        code.add('print("right")')
        return code.text()

    def _operands_of(self, step: int, guarded: bool = False) -> Operands:
        return Operands(self._dialect, self._plan, step, guarded)

    def _supervise(self) -> None:
        plan, code = self._plan, self._code
        if plan.processes:
            code.use("import subprocess")
            child = 'subprocess.call([sys.executable, __file__, "child"])'
            if plan.processes > 1:
                child = f"next(filter(None, ({child} for _ in range({plan.processes}))), 0)"
            code.add(
                'if "child" not in sys.argv:  # so that a crash gives exit 1 too',
                f"    status = {child}",
                f'    sys.exit(f"{SIGNAL} {{-status}}" if status < 0 else min(status, 1))',
            )
        if plan.hang_seconds:
            code.use("import faulthandler")

    def _loop(self) -> None:
        plan, code = self._plan, self._code
        if plan.way is Way.POISONED and plan.glibc_heap:
            code.use("import ctypes")
            code.add("ctypes.CDLL(None).mallopt(-6, 0x100)  # glibc's M_PERTURB: new memory is NaN")
        if plan.inputs in (Inputs.WIDE, Inputs.NON_FINITE):
            code.add('np.seterr(all="ignore")')
        once = plan.way in (Way.REPEATED, Way.UPDATED)
        if once:
            self._causes()
            self._make()
        calls = round(plan.calls / (self._product.density if self._product else 1))
        calls = min(calls, max(_MOST_ELEMENTS // max(self._case.elements, 1), 3))
        with code.block(f"for call in range({calls}):"):
            if plan.hang_seconds:
                watchdog = f"faulthandler.dump_traceback_later({plan.hang_seconds}, exit=True)"
                code.add(f"{watchdog}  # a hang gives exit 1")
            if not once:
                self._causes()
            if plan.way is not Way.REPEATED:
                self._make(update=once)
            self._judged_call()

    def _causes(self) -> None:
        for step, case in enumerate(self._plan.steps[:-1]):
            operands = self._operands_of(step)
            self._draw(case, operands, self._plan.inputs, {})
            self._call(case, operands)

    def _make(self, update: bool = False) -> None:
        masks = self._product.masks() if self._product else {}
        self._draw(self._case, self._operands, self._plan.inputs, masks, update)

    def _draw(
        self,
        case: Case,
        operands: Operands,
        inputs: Inputs,
        masks: dict[str, str],
        update: bool = False,
    ) -> None:
        if isinstance(case, Quantize):
            quantizer.make(self._dialect, operands, case, inputs, update)
        else:
            operands.make(inputs, masks, update)

    def _call(self, case: Case, operands: Operands) -> None:
        if isinstance(case, Gemm):
            self._dialect.call(case, operands.decoded)
        elif isinstance(case, Quantize):
            quantizer.call(self._dialect, case)

    def _judged_call(self) -> None:
        plan, code, case, output = self._plan, self._code, self._case, self._output
        host, product = self._dialect.host, self._product
        watched = "offs" if output == "ends" else self._operands.memory(output)
        if plan.claim is Claim.VALUES and product:
            product.expect(self._operands)
        elif plan.claim is Claim.UNCHANGED:
            code.add(f"want = {'ends' if output == 'ends' else host(watched)}")
        if plan.way is Way.POISONED and isinstance(case, Gemm) and not plan.glibc_heap:
            shape = case.shape(output if output in case.outputs else case.outputs[0])
            freed = self._dialect.tensor(f"np.full({shape}, np.nan)", case.dtype)
            code.add(f"{host(freed)}  # freed, so that the result may get this memory")
        if plan.route is Route.MATMUL and product:
            product.through_matmul(self._operands)
        else:
            self._call(case, self._operands)

        if plan.claim is Claim.RETURNS:
            last = case.outputs[-1] if product else "result['codes']"
            code.add(f"{host(last)}  # waits for the device")
        elif plan.claim is Claim.FORM and isinstance(case, Gemm):
            form = f"({case.shape(output)}, {self._dialect.dtype(case.dtype)})"
            code.add(
                f"got = None if {output} is None else (tuple({output}.shape), {output}.dtype)",
                f"if got != {form}:",
                f'    sys.exit(f"{WRONG} {output} is {{got}}, wanted {form}")',
            )
        elif plan.claim is Claim.KEPT:
            code.add("if call == 0:", f"    first, want = {output}, {host(output)}")
            self._require(host("first"), _SAME, f"{output} of call 0")
        elif plan.claim is Claim.UNCHANGED:
            self._require(host(watched), _SAME, watched)
        elif product:
            self._require(product.got(), product.right(), output)
        elif isinstance(case, Quantize):
            quantizer.compare(self._dialect, case, plan.inputs, output)
            self._require("", "abs(got - want) <= allowed", output)

    def _require(self, got: str, right: str, name: str, where: str = "in call {call}, ") -> None:
        right, _, comment = right.partition("  #")
        self._code.add(
            *([f"got = {got}"] if got else []),
            f"wrong = ~({right})" + (f"  #{comment}" if comment else ""),
            "if wrong.any():",
            f'    sys.exit(f"{WRONG} {where}{{wrong.sum()}} of {{wrong.size}} values of {name}: "',
            '             f"{got[wrong][:3]}, wanted {want[wrong][:3]}")',
        )

    def _round_trip(self) -> None:
        """Each operand's shape and layout, with integers that every dtype holds."""
        case, code, dialect = self._case, self._code, self._dialect
        layouts = case.layouts if isinstance(case, Gemm) else {"x": case.x}
        for name, layout in layouts.items():
            shape = case.shape(name) if isinstance(case, Gemm) else (*case.m, case.k)
            array = self._operands.floats(name, "", shape, layout)
            view, length = array.placement(guarded=True) or (None, 0)
            assert view
            window = f"memory[{view.offset}:], {shape}, {tuple(8 * s for s in view.strides)}"
            code.add(
                f"memory = rng.integers(-128, 128, {length}).astype(np.float64)",
                f"want = np.lib.stride_tricks.as_strided({window})",
            )
            got = dialect.host(dialect.view(dialect.tensor("memory", case.dtype), view))
            self._require(got, "got == want", name, where="")


_SAME = "(got == want) | np.isnan(got) & np.isnan(want)"
