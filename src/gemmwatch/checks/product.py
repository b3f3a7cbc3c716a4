"""Check one GEMM case: every probe, in every way of calling, with every output verified."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from gemmwatch.checks.batches import check_batches
from gemmwatch.checks.caller import Caller, Loaded, Result
from gemmwatch.checks.evidence import Evidence, changed_inputs, fault, wrong_values
from gemmwatch.checks.scan import scan
from gemmwatch.ops.cases import Case
from gemmwatch.ops.exact_probes import ExactProbes, has_exact_scalars
from gemmwatch.ops.ids import gaussian_seed_of, seed_of
from gemmwatch.ops.layouts import REPEATING
from gemmwatch.ops.probe import Probe, ProbeKind
from gemmwatch.ops.products import bound_of, products
from gemmwatch.ops.real_probes import RealProbes, operand_limits
from gemmwatch.ops.scan_probe import is_scannable
from gemmwatch.oracle.contract import Bound, Contract
from gemmwatch.oracle.exact import exact_product, verify_exact
from gemmwatch.oracle.fingerprints import fingerprint
from gemmwatch.oracle.formats import Array, Dtype, same_bits
from gemmwatch.oracle.product import Expected, Tally
from gemmwatch.oracle.real import expect_real, statistical_excess, verify_real
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.metrics import LARGEST_ERROR
from gemmwatch.records.record import CallPattern, Claim, Fault, Fingerprint, Kind, Record, Status

_ENOUGH_FAILURES = 8  # to tell "always" from "now and then"; further rounds add nothing
_ROUNDS_WORTH_A_SCAN = 2  # setting one up takes as long as this many rounds of a small case
_CONFIRMATIONS = 2  # repeats that must fail too before a failure counts as lost precision
_LARGE = 1 << 22  # elements; range and NaN handling is probed on smaller cases
_BEYOND_ROUNDING = 2**-5  # of a typical total: eight roundings to bf16, or one term of 1,024


class GemmCheck:
    def __init__(self, caller: Caller, case: Case) -> None:
        self._caller, self._backend, self._case = caller, caller.backend, case
        self._rng = Rng(seed_of(case), repeats=True)
        self._evidence = Evidence()
        self._contracts = self._backend.contracts(case)
        """Of the outputs that are being judged."""
        self._errors: dict[str, float] = {}

        # Where the contract promises more than bf16, fewer and longer sums cover every term.
        format = case.dtype.info
        narrow = any(contract.operand_bits < 11 for contract in self._contracts.values())
        self._narrow = ExactProbes(case, Dtype.BF16.info, self._rng)
        self._exact = self._narrow if narrow else ExactProbes(case, format, self._rng)

    def run(self) -> Record:
        self._call_exactly()
        if self._evidence.failed_calls and self._exact.rounds < self._narrow.rounds:
            # Those sums were too long for a half format, so only short ones can tell the kind.
            self._exact = self._narrow
            self._call_exactly()
        facts = self._call_real()
        evidence = self._evidence
        return replace(facts, faults=evidence.faults(), calls=evidence.calls, errors=self._errors)

    def exact_probe(self) -> Probe:
        return self._narrow.next()

    def gaussian_probe(self) -> Probe:
        """The one that is fingerprinted."""
        contract = self._contracts[self._case.outputs[0]]
        return RealProbes(self._case, contract, Rng(gaussian_seed_of(self._case))).gaussian()

    def expected(self, probe: Probe, output: str, strict: bool = False) -> Expected:
        """What `output` may be on this probe, by the bound that the check itself applies."""
        bound = bound_of(probe, output, self._contracts[output])
        bound = replace(bound, equal_terms=bound.equal_terms or probe.repeats)
        bound = replace(bound, contract=bound.contract.strict()) if strict else bound
        return self._expected(probe, output, None if output in probe.exact else bound)

    def _expected(self, probe: Probe, output: str, bound: Bound | None) -> Expected:
        shape, element = self._case.shape(output), self._case.result
        wanted, allowed = np.zeros(shape), np.full(shape, np.nan)
        places = np.arange(wanted.size).reshape(shape)
        for product in products(self._case, probe.values, output, places):
            found: tuple[Array, Array | int]
            if bound:
                found = expect_real(product, bound, probe.terms.get(output), probe.finite)
            else:
                found = element.round(exact_product(product.a, product.b, product.bias)), 0
            wanted.flat[product.got], allowed.flat[product.got] = found
        return Expected(wanted, allowed)

    def _load(self, probe: Probe, guarded: bool = False) -> Loaded:
        return self._caller.load(probe, guarded)

    def _call_exactly(self) -> None:
        case = self._case
        loaded = self._load(self._exact.next())
        if case.gradients:
            self._call(loaded, CallPattern.BEFORE_BACKWARD, training=False)
        self._call(loaded, CallPattern.FRESH)
        if case.gradients:
            self._call(loaded, CallPattern.AFTER_BACKWARD, training=False)
        # No other tensors come between, as they could evict a stale copy of the last weight.
        loaded.update(self._exact.next())
        if case.gradients:
            self._call(loaded, CallPattern.UPDATED, training=False)
        overwritten = self._caller.watch(self._call(loaded, CallPattern.UPDATED))
        self._call(self._load(self._exact.next(), guarded=True), CallPattern.GUARDED)
        detail = "a later call changed the result that this one had returned"
        for name in overwritten():
            found = fault(name, Kind.STRUCTURE, ProbeKind.EXACT, CallPattern.FRESH, detail)
            self._evidence.add(replace(found, claim=Claim.KEPT))
        del overwritten

        # The rounds that those three probes left, then repeats. A fault that strikes now and then
        # may need new tensors, or ones that the kernel has seen.
        enough, rounds = self._evidence.failed_calls + _ENOUGH_FAILURES, self._exact.rounds - 3
        if self._evidence.failed_calls:
            rounds = 0 if case.elements >= _LARGE else rounds  # its rate is not worth the time
        elif rounds > _ROUNDS_WORTH_A_SCAN and self._passes_scan():
            rounds = 0
        for index in range(max(rounds, -(-case.calls // 2))):
            if self._evidence.failed_calls >= enough:
                break
            loaded = self._load(self._exact.next())
            self._call(loaded, CallPattern.FRESH)
            if 2 * index < case.calls:
                self._call(loaded, CallPattern.REPEATED)

    def _passes_scan(self) -> bool:
        """One call covers every term. It proves no fault, as partial sums may be rounded."""
        if not is_scannable(self._case):
            return False
        self._evidence.count((), [])
        return not scan(self._caller, self._case).wrong

    def _call_real(self) -> Record:
        """Look for lost precision, and return the facts of `_call_gaussian`."""
        facts = self._call_gaussian(self.gaussian_probe())
        self._call_real_probes(CallPattern.FRESH)
        if self._backend.device.strict(self._case.dtype):
            self._contracts = {name: each.strict() for name, each in self._contracts.items()}
            self._call_real_probes(CallPattern.STRICT)
        return facts

    def _call_real_probes(self, way: CallPattern) -> None:
        case, contracts = self._case, self._contracts
        probes = RealProbes(case, contracts[case.outputs[0]], self._rng)
        self._call(self._load(probes.same_sign()), way)
        self._call_each(probes.sparse(), way)
        if case.elements >= _LARGE:
            return
        # An output that may flush is not judged on the subnormals that another must keep.
        alike: dict[tuple[int, int, float], dict[str, Contract]] = {}
        for name, contract in contracts.items():
            alike.setdefault(operand_limits(case, contract), {})[name] = contract
        for group in alike.values():
            self._contracts = group
            self._call_each(RealProbes(case, next(iter(group.values())), self._rng).wide(), way)
        self._contracts = contracts
        self._call_each(probes.non_finite(), way)

    def _call_each(self, probes: Iterable[Probe], way: CallPattern) -> None:
        for probe in probes:
            self._call(self._load(probe), way)

    def _call_gaussian(self, probe: Probe) -> Record:
        """A record of the facts: the bits, and whether they depend on the call or the batch."""
        loaded = self._load(probe)
        first = self._defined(self._call(loaded, CallPattern.FRESH).snapshot())
        again = self._defined(self._call(loaded, CallPattern.REPEATED).arrays)
        varying = tuple(
            name for name in first if name not in again or not same_bits(first[name], again[name])
        )
        outputs = {name: fingerprint(array) for name, array in first.items()}
        found = Fingerprint(loaded.digest(), outputs, varying)
        facts = Record("", Status.OK, repeatable=not varying, fingerprint=found)
        steady = "y" in first and "y" not in varying and not self._evidence.shows("y")
        plain = self._case.op != "matmul" and not self._case.rare_options
        if not (steady and plain and self._caller.derives):
            return facts
        del loaded, again
        invariant, batches = check_batches(self._caller, probe, first["y"])
        return replace(facts, batch_invariant=invariant, batches=batches)

    def _defined(self, arrays: Mapping[str, Array | None]) -> dict[str, Array]:
        """The outputs that exist, without the rows past the last group."""
        case = self._case
        return {
            name: array[: sum(case.m)] if case.grouped and name != "dw" else array
            for name, array in arrays.items()
            if array is not None
        }

    def _call(self, loaded: Loaded, way: CallPattern, training: bool = True) -> Result:
        """Make a call and judge it.

        Lost precision is a property of the inputs, so it shows again on the same ones. A failure
        that does not is a fault of structure that happened to strike a real-valued probe.
        """
        result, wrong = self._judged_call(loaded, way, training)
        new = [f for f in wrong if f.kind is Kind.PRECISION and not self._evidence.shows(f.output)]
        first = result.snapshot() if new else {}
        steady = {found.output for found in new}
        for _ in range(_CONFIRMATIONS if new else 0):
            again, failed = self._judged_call(loaded, way, training)
            # Equal bits settle it: another sample of a large result may miss the few wrong ones.
            copies = again.snapshot()
            same = {name for name in steady & {*copies} if same_bits(copies[name], first[name])}
            steady &= same | {found.output for found in failed}
        for found in wrong:
            unsteady = found in new and found.output not in steady
            self._evidence.add(replace(found, kind=Kind.STRUCTURE) if unsteady else found)
        return result

    def _judged_call(
        self, loaded: Loaded, way: CallPattern, training: bool
    ) -> tuple[Result, list[Fault]]:
        probe = loaded.probe
        result = self._caller.call(loaded, training, strict=way is CallPattern.STRICT)
        arrays = {name: got for name, got in result.arrays.items() if name in self._contracts}
        wrong = []
        for name, got in arrays.items():
            copies = result.copies.get(name, [((), got)])
            judged = ((ranks, self._judge(probe, way, name, each)) for ranks, each in copies)
            if failed := [(ranks, found) for ranks, found in judged if found]:
                holders = tuple(sorted(rank for ranks, _ in failed for rank in ranks))
                wrong.append(replace(failed[0][1], ranks=holders or failed[0][1].ranks))
        wrong += changed_inputs(result.changed_inputs, probe.kind, way)
        self._evidence.count(arrays, wrong)
        self._caller.observe(probe, wrong)
        return result, wrong

    def _judge(
        self, probe: Probe, way: CallPattern, output: str, got: Array | None
    ) -> Fault | None:
        shape, storage = self._case.shape(output), self._case.result.storage
        if got is None or (got.shape, got.dtype) != (shape, storage):
            found = "is missing" if got is None else f"is {got.dtype} of shape {got.shape}"
            detail = f"{output} {found}, wanted {storage} of shape {shape}"
            return fault(output, Kind.STRUCTURE, probe.kind, way, detail, claim=Claim.FORM)
        return self._verify(probe, way, output, got)

    def _verify(self, probe: Probe, way: CallPattern, output: str, got: Array) -> Fault | None:
        """Judge the values of an output that has the right shape and dtype."""
        case, bound = self._case, bound_of(probe, output, self._contracts[output])
        tally, exact = Tally(), output in probe.exact
        for product in products(case, probe.values, output, got):
            if exact:
                verify_exact(product, bound.element, self._rng, tally)
            else:
                terms = probe.terms.get(output)
                verify_real(product, bound, terms, probe.finite, self._rng, tally)
        if probe.kind is ProbeKind.GAUSSIAN and tally.judged:
            error = tally.error if np.isfinite(tally.error) else LARGEST_ERROR
            self._errors.setdefault(output, float(f"{min(error, LARGEST_ERROR):.4g}"))

        if tally.wrong:
            short = exact and self._exact.rounds == self._narrow.rounds
            if probe.kind is ProbeKind.EXACT and not has_exact_scalars(case):
                short = tally.worst > _BEYOND_ROUNDING
            kind = Kind.STRUCTURE if short else Kind.PRECISION
            return wrong_values(case, output, got.shape, kind, probe.kind, way, tally)
        independent = not {*REPEATING} & {*case.layouts.values()}
        if probe.kind is ProbeKind.GAUSSIAN and independent:
            detail = statistical_excess(tally, bound, case.terms(output))
            return fault(output, Kind.PRECISION, probe.kind, way, detail) if detail else None
        return None
