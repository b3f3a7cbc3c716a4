"""Check a quantiser."""

from itertools import product

import numpy as np

from gemmwatch.checks.caller import Caller, Loaded, Result
from gemmwatch.checks.evidence import Evidence, changed_inputs, fault, wrong_values
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import gaussian_seed_of, seed_of
from gemmwatch.ops.probe import Probe
from gemmwatch.ops.quantize_probes import QuantizeProbes
from gemmwatch.oracle.blocks import Quantized, pack, unpack
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.fingerprints import digest
from gemmwatch.oracle.formats import Array, BlockFormat
from gemmwatch.oracle.product import Expected
from gemmwatch.oracle.quantizer import legal_codes, legal_scales, verify
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import CallPattern, Claim, Fault, Fingerprint, Kind, Record, Status


class QuantizerCheck:
    def __init__(self, caller: Caller, case: Case) -> None:
        self._caller, self._case, self._evidence = caller, case, Evidence()
        self._probes = QuantizeProbes(case, Rng(seed_of(case)))
        self._contract = caller.backend.contracts(case)["scales"]

    def run(self) -> Record:
        backend, probes = self._caller.backend, self._probes
        for _ in range(max(self._case.calls, 1)):
            loaded = Loaded(backend, probes.exact())
            self._call(loaded, CallPattern.FRESH)
        loaded.update(probes.exact())
        self._call(loaded, CallPattern.UPDATED)
        self._call(Loaded(backend, probes.exact(), guarded=True), CallPattern.GUARDED)
        for probe in probes.edges():
            self._call(Loaded(backend, probe), CallPattern.FRESH)
        loaded = Loaded(backend, self.gaussian_probe())
        first = _digests(self._call(loaded, CallPattern.FRESH))
        again = _digests(self._call(loaded, CallPattern.REPEATED))
        varying = tuple(name for name in first if first[name] != again[name])
        return Record(
            "",
            Status.OK,
            faults=self._evidence.faults(),
            calls=self._evidence.calls,
            repeatable=not varying,
            fingerprint=Fingerprint(loaded.digest(), first, varying),
        )

    def exact_probe(self) -> Probe:
        return self._probes.exact()

    def gaussian_probe(self) -> Probe:
        return QuantizeProbes(self._case, Rng(gaussian_seed_of(self._case))).gaussian()

    def expected(self, probe: Probe, output: str, strict: bool = False) -> Expected:
        """By the rule that the kernel comes nearest to. Of codes, the bits that it settles."""
        values, element = probe.values["x"], self._case.dtype.info
        got = _read(probe, self._caller.call(Loaded(self._caller.backend, probe)).arrays)
        if isinstance(got, str):
            return Expected(np.zeros(1), np.full(1, np.nan))
        format, by_block = got.format, legal_scales(values, got, element, self._contract)
        if output != "codes" and not format.microscaled:
            legal, shape = by_block[output], self._case.shape(output)
            middle, half = (legal.high + legal.low) / 2, (legal.high - legal.low) / 2
            return Expected(middle.reshape(shape), half.reshape(shape))
        if output == "scales":
            legal = by_block[output]
            bits = np.where(legal.low == legal.high, np.uint8(0xFF), np.uint8(0))
            return Expected(format.scale.encode(legal.wanted).ravel(), bits.ravel())
        corners = product(*((legal.low, legal.high) for legal in by_block.values()))
        first, *others = (
            legal_codes(values, got, element, dict(zip(by_block, corner, strict=True)))
            for corner in corners
        )
        settled = np.all(
            [(each.low == first.high) & (each.high == first.low) for each in others], 0
        )
        every = (1 << format.element.bits) - 1
        zero = every & ~format.element.code(-0.0)  # it may have either sign
        bits = (settled * np.where(first.wanted == 0, zero, every)).astype(np.uint8)
        return Expected(_octets(format.element.encode(first.wanted), format), _octets(bits, format))

    def _call(self, loaded: Loaded, way: CallPattern) -> Result:
        result = self._caller.call(loaded)
        wrong = _judge(self._contract, loaded.probe, way, result.arrays)
        wrong += changed_inputs(result.changed_inputs, loaded.probe.kind, way)
        self._evidence.count(self._case.outputs, wrong)
        self._caller.observe(loaded.probe, wrong)
        for found in wrong:
            self._evidence.add(found)
        return result


def _digests(result: Result) -> dict[str, str]:
    return {name: digest([array]) for name, array in result.arrays.items() if array is not None}


def _octets(codes: Array, format: BlockFormat) -> Array:
    return (pack(codes, format.element) if format.packed else codes).ravel().view(np.uint8)


def _read(probe: Probe, arrays: dict[str, Array | None]) -> Quantized | str:
    """What the kernel gave, with its rows flat; or if that has the wrong form, what it is."""
    case, format = probe.case, probe.case.block_format
    parts = {name: array for name in case.outputs if (array := arrays.get(name)) is not None}
    if missing := [name for name in case.outputs if name not in parts]:
        return f"{' and '.join(missing)} are missing"
    parts["codes"] = unpack(parts["codes"], format.element)
    if any(array.shape != case.shape(name) for name, array in parts.items()):
        return " and ".join(f"{name} of shape {parts[name].shape}" for name in sorted(parts))
    if (parts["scales"].itemsize == 1) != format.microscaled:
        return f"scales are {parts['scales'].dtype}, wanted {format.scale.name}"
    codes = parts.pop("codes").reshape(case.rows, case.k)
    flat = format.scales_shape(codes.shape)
    scales, *biases = (
        (array.view(np.uint8) if format.microscaled else array.astype(np.float32)).reshape(flat)
        for array in parts.values()
    )
    return Quantized(format, codes, scales, probe.global_scale, *biases)


def _judge(
    contract: Contract, probe: Probe, way: CallPattern, arrays: dict[str, Array | None]
) -> list[Fault]:
    case, got = probe.case, _read(probe, arrays)
    if isinstance(got, str):
        return [fault("codes", Kind.STRUCTURE, probe.kind, way, got, claim=Claim.FORM)]
    kind = Kind.STRUCTURE if probe.exact else Kind.PRECISION
    return [
        wrong_values(case, name, getattr(got, name).shape, kind, probe.kind, way, tally)
        for name, tally in verify(probe.values["x"], got, case.dtype.info, contract).items()
        if tally.wrong
    ]
