"""Check a quantiser."""

from gemmwatch.checks.caller import Caller, Loaded, Result
from gemmwatch.checks.evidence import Evidence, changed_inputs, fault, wrong_values
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import gaussian_seed_of, seed_of
from gemmwatch.ops.probe import Probe
from gemmwatch.ops.quantize_probes import QuantizeProbes
from gemmwatch.oracle.blocks import Quantized, pack, quantize, unpack
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.fingerprints import digest
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.product import Expected
from gemmwatch.oracle.quantizer import settled_bits, verify_codes, verify_scales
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
        """The reference's bytes, and the bits of them that every legal quantiser gives."""
        case, values, format = self._case, probe.values["x"], self._case.block_format
        reference = quantize(values, format, probe.global_scale)
        scale_bits, code_bits = settled_bits(values, reference, case.dtype.info, self._contract)
        if output == "scales":
            return Expected(reference.scales.ravel(), scale_bits.ravel())
        packed = (pack(codes, format.element) for codes in (reference.codes, code_bits))
        return Expected(*(words.ravel().view("uint8") for words in packed))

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


def _judge(
    contract: Contract, probe: Probe, way: CallPattern, arrays: dict[str, Array | None]
) -> list[Fault]:
    case, values = probe.case, probe.values["x"]
    packed, scales = arrays["codes"], arrays["scales"]
    assert packed is not None and scales is not None
    codes = unpack(packed, case.block_format.element)
    if (codes.shape, scales.shape) != (case.shape("codes"), case.shape("scales")):
        detail = f"codes of shape {codes.shape} and scales of shape {scales.shape}"
        return [fault("codes", Kind.STRUCTURE, probe.kind, way, detail, claim=Claim.FORM)]
    scales = scales.reshape(case.rows, case.k // case.block_format.block)
    got = Quantized(case.block_format, codes.reshape(values.shape), scales, probe.global_scale)
    element = case.dtype.info
    tallies = {
        "scales": verify_scales(values, got, element, contract),
        "codes": verify_codes(values, got, element),
    }
    kind = Kind.STRUCTURE if probe.exact else Kind.PRECISION
    return [
        wrong_values(case, name, getattr(got, name).shape, kind, probe.kind, way, tally)
        for name, tally in tallies.items()
        if tally.wrong
    ]
