"""The layer shapes of public models, as their configuration files give them."""

from dataclasses import dataclass

from gemmwatch.records.record import Scale


@dataclass(frozen=True)
class Dense:
    hidden: int
    intermediate: int
    decode_batch: int
    prefill: int
    training: tuple[int, int]
    """Sequences, and tokens in each."""


@dataclass(frozen=True)
class Mixture:
    hidden: int
    intermediate: int
    experts: int
    """The experts on one device, under expert parallelism."""
    decode: int
    prefill: int
    training: int
    """With the two above, the rows that reach those experts."""

    def routed(self, rows: int) -> tuple[int, ...]:
        """Skewed routing: the expert of rank r gets a share of 1/r, and the last gets nothing."""
        shares = [1_000_000 // rank for rank in range(1, self.experts)] + [0]
        sizes = [rows * share // sum(shares) for share in shares]
        sizes[0] += rows - sum(sizes)
        return tuple(sizes[(5 * place + 3) % self.experts] for place in range(self.experts))


DENSE = {
    Scale.CPU: Dense(576, 1536, decode_batch=8, prefill=128, training=(2, 64)),  # SmolLM2-135M
    Scale.LAPTOP: Dense(2048, 8192, decode_batch=8, prefill=512, training=(2, 512)),  # Llama 3.2 1B
    Scale.SERVER: Dense(4096, 14336, 32, prefill=2048, training=(2, 2048)),  # Llama 3.1 8B
}

MIXTURE = {
    Scale.CPU: Mixture(1024, 512, 4, decode=4, prefill=128, training=128),  # Granite 3.0 1B-A400M
    Scale.LAPTOP: Mixture(2048, 768, 8, decode=8, prefill=1024, training=2048),  # Qwen3-30B-A3B
    Scale.SERVER: Mixture(2048, 768, 32, decode=64, prefill=4096, training=16384),  # the same
}
