"""Check a `linear` that quantises inside, and whose backward pass may be random."""

from dataclasses import replace
from itertools import islice

import numpy as np

from gemmwatch.checks.caller import Caller, Loaded, Result
from gemmwatch.checks.evidence import fault, wrong_values
from gemmwatch.checks.product import GemmCheck
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import gaussian_seed_of
from gemmwatch.ops.layouts import Layout
from gemmwatch.ops.probe import Probe
from gemmwatch.ops.products import products
from gemmwatch.ops.recipe_probes import RecipeExactProbes, RecipeProbe, RecipeProbes, noisy_outputs
from gemmwatch.oracle.exact import exact_terms
from gemmwatch.oracle.formats import Array, Dtype, same_bits
from gemmwatch.oracle.product import Expected, Tally
from gemmwatch.oracle.real import verify_real
from gemmwatch.oracle.rng import Rng
from gemmwatch.oracle.stochastic import NoisyBound
from gemmwatch.records.record import CallPattern, Fault, Kind, Record

# Global scales are no powers of two, so an exact sum comes back scaled by almost 1. Eight
# roundings in fp32, of terms whose magnitudes add up to 1,024 at most, move it by 0.0005.
_BESIDE_INTEGER = 8 * Dtype.FP32.info.unit * exact_terms(Dtype.BF16.info)

# In the mean of 32 calls, a sum of 128 terms has less noise than rounding to nearest has bias. Bias
# grows faster with a sum's length than noise does, so a large case needs fewer calls.
_NOISY_CALLS, _FEWEST_CALLS = 32, 4
_SMALL_BELOW = 1 << 22  # elements


class RecipeCheck(GemmCheck):
    def __init__(self, caller: Caller, case: Case) -> None:
        super().__init__(caller, case)
        self._noisy = noisy_outputs(case)
        if "dw" in self._noisy and case.x is Layout.BROADCAST:
            raise Unsupported("no broadcast x survives a Hadamard transform, so dw has no verdict")
        self._exact = self._narrow = RecipeExactProbes(case, self._rng)
        self._noisy_calls = _NOISY_CALLS if case.elements < _SMALL_BELOW else _FEWEST_CALLS
        self._probes = RecipeProbes(case, self._rng)

    def gaussian_probe(self) -> Probe:
        return RecipeProbes(self._case, Rng(gaussian_seed_of(self._case))).gaussian()

    def expected(self, probe: Probe, output: str, strict: bool = False) -> Expected:
        assert isinstance(probe, RecipeProbe)
        if output in probe.noise:
            return self._expected(probe, output, self._noisy_bound(probe, output, 1))
        found = super().expected(probe if output == "db" else probe.rounded or probe, output)
        if output in self._noisy:
            return replace(found, allowed=found.allowed + np.nan)
        exact = output in probe.exact and output != "db"
        return replace(found, allowed=found.allowed + _BESIDE_INTEGER) if exact else found

    def _noisy_bound(self, probe: RecipeProbe, output: str, calls: int) -> NoisyBound:
        element, contract = self._case.dtype.info, self._contracts[output]
        return NoisyBound(element, contract, noise=probe.noise[output], calls=calls)

    def _call_real(self) -> Record:
        probes = self._probes
        facts = self._call_gaussian(self.gaussian_probe())
        for make in (probes.same_sign, probes.wide, probes.nudged):
            self._call(self._load(make()), CallPattern.FRESH)
        for pair in islice(probes.pairs(), self._noisy_calls):
            self._call(self._load(pair), CallPattern.FRESH)
        random = self._call_averaged(self._exact.next()) if self._noisy else set()
        for probe in probes.between_codes():
            varied = self._call_averaged(probe)
            random |= varied
            for output in probe.noise.keys() - varied:
                detail = f"{output} has the same bits in every call, so its rounding is not random"
                self._evidence.add(
                    fault(output, Kind.PRECISION, probe.kind, CallPattern.REPEATED, detail)
                )
        assert facts.fingerprint
        varying = (*facts.fingerprint.varying, *sorted(random))
        found = replace(facts.fingerprint, varying=varying)
        return replace(facts, repeatable=not varying, fingerprint=found)

    def _call_averaged(self, probe: Probe) -> set[str]:
        """Judge the mean of each noisy output, and return those whose bits varied."""
        assert isinstance(probe, RecipeProbe)
        loaded, varied = self._load(probe), set()
        first: dict[str, Array] = {}
        totals: dict[str, Array] = {}
        calls = self._noisy_calls
        for _ in range(calls):
            arrays = self._call(loaded, CallPattern.REPEATED).arrays
            for output in probe.noise:
                got = arrays[output]
                if got is None or got.shape != self._case.shape(output):
                    return set(probe.noise)
                if not same_bits(got, first.setdefault(output, got.copy())):
                    varied.add(output)
                totals[output] = totals.get(output, 0) + got.astype(np.float32)
        for output, total in totals.items():
            way = CallPattern.AVERAGED
            if found := self._verify_noisy(probe, way, output, total / calls, calls):
                self._evidence.add(found)
        return varied

    def _call(self, loaded: Loaded, way: CallPattern, training: bool = True) -> Result:
        """A random backward pass runs only on the probes that say what its noise may be."""
        assert isinstance(loaded.probe, RecipeProbe)
        judged = bool(loaded.probe.noise) or not self._noisy
        return super()._call(loaded, way, training and judged)

    def _verify(self, probe: Probe, way: CallPattern, output: str, got: Array) -> Fault | None:
        assert isinstance(probe, RecipeProbe)
        if output in self._noisy:
            return self._verify_noisy(probe, way, output, got, 1) if output in probe.noise else None
        if output == "db":  # the one output that is summed from unquantised values
            return super()._verify(probe, way, output, got)
        if output in probe.exact:
            got = got.astype(np.float32)
            integers = np.rint(got)
            np.copyto(got, integers, where=np.abs(got - integers) <= _BESIDE_INTEGER)
        return super()._verify(probe.rounded or probe, way, output, got)

    def _verify_noisy(
        self, probe: RecipeProbe, way: CallPattern, output: str, mean: Array, calls: int
    ) -> Fault | None:
        case, bound, tally = self._case, self._noisy_bound(probe, output, calls), Tally()
        for product in products(case, probe.values, output, mean):
            verify_real(product, bound, None, True, self._rng, tally)
        if not tally.wrong:
            return None
        kind = Kind.STRUCTURE if probe.exact else Kind.PRECISION
        return wrong_values(case, output, mean.shape, kind, probe.kind, way, tally)
