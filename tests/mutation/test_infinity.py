import pytest
import torch

from backends.measuring import measured
from mutation.hunt import backend_of, installed
from mutation.mutant import linear


def pads_one_operand_with_its_last_term(p):
    """The other gets zeros, so only an infinity in that term shows, as in pytorch#171034."""
    a = torch.cat([p.a, p.a[:, -1:]], dim=1)
    return p.right(a=a, b=torch.nn.functional.pad(p.b, (0, 0, 0, 1)))


@pytest.mark.parametrize("output", ["y", "dx", "dw"])
@pytest.mark.parametrize("shape", ["m=9,n=5,k=3", "m=33,n=65,k=127"])
def test_an_infinity_that_padding_turns_into_nan_is_caught(shape, output):
    with installed(linear("padded", output, pads_one_operand_with_its_last_term)):
        [fault] = measured(backend_of("torch"), f"linear:{shape},dtype=bf16").faults
    assert (fault.output, fault.probe) == (output, "NaN and infinity")
