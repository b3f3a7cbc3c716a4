"""`pytest -m slow -s tests/mutation/test_peers.py` prints the counts."""

import pytest

from mutation.catalogue import wrong_kernels
from mutation.peers import accepted, cases_for, rejects


@pytest.mark.slow
def test_assert_close_on_the_same_cases_misses_wrong_kernels_and_fails_right_ones():
    caught, total, cases = 0, 0, set()
    for name, mutants in wrong_kernels().items():
        gemms = [mutant for mutant in mutants if mutant.op != "nvfp4_quantize"]
        missed = [str(mutant) for mutant in gemms if not rejects(mutant)]
        print(f"{name}: {len(gemms) - len(missed)} of {len(gemms)}; missed", *missed, flush=True)
        caught, total = caught + len(gemms) - len(missed), total + len(gemms)
        cases |= {(mutant.package, case) for mutant in gemms for case in cases_for(mutant)}
    torch_cases = [case for package, case in cases if package == "torch"]
    alarms = sum(len(accepted("torch", case)) < len(case.outputs) for case in torch_cases)
    print(f"all: {caught} of {total}; false alarms in {alarms} of torch's {len(torch_cases)} cases")
    assert 0 < caught < total
    assert alarms
