"""The whole story on a trained model."""

import pytest

from drift_samples import wrong_linear

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_torch_against_mlx_is_rounding_and_a_dropped_term_is_a_fault(gemmwatch, tmp_path):
    def record(out, *arguments):
        finished = gemmwatch("drift", "record", "--out", out, *arguments)
        assert finished.code == 0, finished.err

    record("torch.json", "--model", MODEL, "--tokens", 96, "--backend", "torch-cpu")
    record("mlx.json", "--follow", "torch.json", "--backend", "mlx")
    patch = wrong_linear(tmp_path, "y = right(x[..., :-1], w[:, :-1], b)")
    record("wrong.json", "--follow", "torch.json", "--backend", "torch-cpu", "--workaround", patch)
    right, answer = gemmwatch.json("drift", "compare", "torch.json", "mlx.json")
    assert (right.code, answer["compared"], answer["same_bits"]) == (0, 96, False)
    # Whether any tie falls the other way depends on the CPU.
    assert answer["verdict"] == ("near-tie" if answer["forks"] else "identical")
    wrong, answer = gemmwatch.json("drift", "compare", "mlx.json", "wrong.json")
    assert (wrong.code, answer["verdict"]) == (1, "fault")
