"""Check a library's NVFP4 quantiser."""

from gemmwatch.checks.caller import FRESH, GUARDED, REPEATED, UPDATED, Caller, Loaded, Result
from gemmwatch.checks.evidence import Evidence, changed_inputs, fault, wrong_values
from gemmwatch.ops.cases import Quantize
from gemmwatch.ops.ids import gaussian_seed_of, seed_of
from gemmwatch.ops.probe import Probe
from gemmwatch.ops.quantize_probes import QuantizeProbes
from gemmwatch.oracle import nvfp4
from gemmwatch.oracle.fingerprints import digest
from gemmwatch.oracle.formats import Array
from gemmwatch.oracle.nvfp4 import Quantized
from gemmwatch.oracle.quantizer import verify_codes, verify_scales
from gemmwatch.oracle.rng import Rng
from gemmwatch.records.record import Fault, Fingerprint, Kind, Record, Status


def check_quantize(caller: Caller, case: Quantize) -> Record:
    backend, evidence = caller.backend, Evidence()
    probes = QuantizeProbes(case, Rng(seed_of(case)))

    def call(loaded: Loaded, way: str) -> Result:
        result = caller.call(loaded)
        wrong = _judge(caller, loaded.probe, way, result.arrays)
        wrong += changed_inputs(result.changed_inputs, loaded.probe.name, way)
        evidence.count(case.outputs, wrong)
        for found in wrong:
            evidence.add(found)
        return result

    for _ in range(max(case.calls, 1)):
        loaded = Loaded(backend, probes.exact())
        call(loaded, FRESH)
    loaded.update(probes.exact())
    call(loaded, UPDATED)
    call(Loaded(backend, probes.exact(), guarded=True), GUARDED)
    for probe in probes.edges():
        call(Loaded(backend, probe), FRESH)
    loaded = Loaded(backend, QuantizeProbes(case, Rng(gaussian_seed_of(case))).gaussian())
    first, again = _digests(call(loaded, FRESH)), _digests(call(loaded, REPEATED))
    varying = tuple(name for name in first if first[name] != again[name])
    return Record(
        "",
        Status.OK,
        faults=evidence.faults(),
        calls=evidence.calls,
        repeatable=not varying,
        fingerprint=Fingerprint(loaded.digest(), first, varying),
    )


def _digests(result: Result) -> dict[str, str]:
    return {name: digest([array]) for name, array in result.arrays.items() if array is not None}


def _judge(caller: Caller, probe: Probe, way: str, arrays: dict[str, Array | None]) -> list[Fault]:
    case, values = probe.case, probe.values["x"]
    packed, scales = arrays["codes"], arrays["scales"]
    assert packed is not None and scales is not None
    codes = nvfp4.unpack(packed)
    if (codes.shape, scales.shape) != ((*case.m, case.k), (*case.m, case.k // nvfp4.BLOCK)):
        detail = f"codes of shape {codes.shape} and scales of shape {scales.shape}"
        return [fault("codes", Kind.STRUCTURE, probe.name, way, detail)]
    scales = scales.reshape(case.rows, case.k // nvfp4.BLOCK)
    got = Quantized(codes.reshape(values.shape), scales, probe.global_scale)
    format, contract = case.dtype.info, caller.backend.contract(case)
    tallies = {
        "scales": verify_scales(values, got, format, contract),
        "codes": verify_codes(values, got, format),
    }
    kind = Kind.STRUCTURE if probe.exact else Kind.PRECISION
    return [
        wrong_values(case, name, getattr(got, name).shape, kind, probe.name, way, tally)
        for name, tally in tallies.items()
        if tally.wrong
    ]
