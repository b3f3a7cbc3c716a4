import numpy as np
import pytest

import reference_nvfp4
from gemmwatch.ops.exact_probes import ExactProbes
from gemmwatch.ops.ids import parse_id
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.rng import Rng

SUMS = {
    "y": ("mk,nk->mnk", "x", "w", 2),
    "dx": ("mn,nk->mnk", "dy", "w", 1),
    "dw": ("mn,mk->mnk", "dy", "x", 0),
}


@pytest.mark.parametrize("sizes", ["m=2,n=3,k=2500", "m=2100,n=2,k=3", "m=1100,n=1030,k=1"])
def test_the_rounds_cover_every_term_of_every_output_with_short_sums(sizes):
    case = parse_id(f"linear:{sizes},dtype=bf16")
    probes = ExactProbes(case, Dtype.BF16.info, Rng("cover"))
    seen = dict.fromkeys(SUMS, False)
    for _ in range(probes.rounds):
        probe = probes.next()
        alive = {
            name: value.reshape(-1, value.shape[-1]) != 0 for name, value in probe.values.items()
        }
        for output in probe.exact:
            formula, first, second, axis = SUMS[output]
            terms = np.einsum(formula, alive[first], alive[second])
            assert terms.sum(axis=axis).max() <= 1024
            seen[output] = seen[output] | terms
    assert all(np.all(terms) for terms in seen.values())


def test_a_quantised_x_survives_a_quantiser():
    case = parse_id("nvfp4:m=8,n=8,k=256,dtype=bf16,quantized=xw,global_scale=1")
    x = ExactProbes(case, Dtype.BF16.info, Rng("lossless")).next().operands["x"]
    assert np.array_equal(
        reference_nvfp4.quantize(x.decode(), x.format, x.global_scale).decode(), x.decode()
    )
