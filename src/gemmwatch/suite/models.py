"""The layer shapes of public models, as their configuration files give them."""

from collections.abc import Iterator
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


# Hidden size, the widths of q and of k or v, intermediate size, and vocabulary.
_TRANSFORMERS = {
    "BERT base": (768, 768, 768, 3072, 30522),
    "GPT-2": (768, 768, 768, 3072, 50257),
    "Whisper tiny": (384, 384, 384, 1536, 51865),
    "T5 small": (512, 512, 512, 2048, 32128),
    "SmolLM2-135M": (576, 576, 192, 1536, 49152),
    "Qwen2.5-0.5B": (896, 896, 128, 4864, 151936),
    "Qwen3-0.6B": (1024, 2048, 1024, 3072, 151936),
    "Gemma 3 1B": (1152, 1024, 256, 6912, 262144),
    "Llama 3.2 1B": (2048, 2048, 512, 8192, 128256),
    "Llama 2 7B": (4096, 4096, 4096, 11008, 32000),
    "Qwen2.5-7B": (3584, 3584, 512, 18944, 152064),
    "Llama 3.1 8B": (4096, 4096, 1024, 14336, 128256),
    "Qwen3-32B": (5120, 8192, 1024, 25600, 151936),
    "Llama 3.1 70B": (8192, 8192, 1024, 28672, 128256),
}

# Hidden size, an expert's intermediate size, the experts, and those that each token goes to.
_MIXTURES = {
    "Granite 3.0 1B-A400M": (1024, 512, 32, 8),
    "Qwen3-30B-A3B": (2048, 768, 128, 8),
    "gpt-oss-20b": (2880, 2880, 32, 4),
    "Mixtral 8x7B": (4096, 14336, 8, 2),
    "DeepSeek-V3, on one of eight devices": (7168, 2048, 32, 1),
}

_TOKENS = (1, 8, 26, 128, 437, 2048, 8192)  # decode, then prompts that fill their tiles or do not

Layer = tuple[int, int, int, tuple[int, ...]]
"""n, k, the number of groups, and the numbers of rows with which it is called."""


def layers() -> Iterator[Layer]:
    """Each projection, apart and fused as servers fuse them."""
    for hidden, q, kv, intermediate, vocabulary in _TRANSFORMERS.values():
        for n in (q, kv, q + 2 * kv, intermediate, 2 * intermediate, vocabulary):
            yield n, hidden, 1, _TOKENS
        for k in (q, intermediate):
            yield hidden, k, 1, _TOKENS


def expert_layers() -> Iterator[Layer]:
    for hidden, intermediate, experts, chosen in _MIXTURES.values():
        rows = tuple(tokens * chosen for tokens in _TOKENS)
        for n, k in ((intermediate, hidden), (2 * intermediate, hidden), (hidden, intermediate)):
            yield n, k, experts, rows
