"""What a model's folder says about it, whichever library will load it."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gemmwatch.commands.drift.recording import ModelFacts
from gemmwatch.devices import machine
from gemmwatch.errors import CannotRun
from gemmwatch.oracle.formats import Dtype

WEIGHTS = "model*.safetensors"
_DTYPES = {"F32": Dtype.FP32, "BF16": Dtype.BF16, "F16": Dtype.FP16}
_BLOCK = 1 << 22

# The settings that change logits and leave the weights as they are.
_ARITHMETIC = re.compile(
    r"model_type|hidden_act\w*|activation_function|\w*(rope|rotary|_eps|softcap|_multiplier)\w*"
    r"|(original_)?max_position_embeddings|num_experts_per_tok|num_\w+_heads|sliding_window"
    r"|\w*factor|logits?_scal\w+"
)
_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts")


def public_name(name: str) -> str:
    """A hub's name as it is, and of a path only the last part."""
    if re.fullmatch(r"\w[\w.-]*(/[\w.:@-]+)?", name):
        return name
    return re.split(r"[/\\]", name.rstrip("/\\"))[-1]


def digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


@dataclass(frozen=True)
class _Tensor:
    path: Path
    dtype: str
    start: int
    size: int

    def digest(self) -> bytes:
        total = hashlib.sha256(self.dtype.encode())
        with self.path.open("rb") as file:
            file.seek(self.start)
            for done in range(0, self.size, _BLOCK):
                total.update(file.read(min(_BLOCK, self.size - done)))
        return total.digest()


def _tensors(path: Path) -> list[_Tensor]:
    size = path.stat().st_size
    with path.open("rb") as file:
        base = 8 + int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(base - 8)) if base <= size else {}
    header.pop("__metadata__", None)
    spans = [(entry["dtype"], *entry["data_offsets"]) for entry in header.values()]
    if base + max((end for *_, end in spans), default=0) > size:
        raise CannotRun(f"{path.name} is cut short or holds no weights; download it again")
    return [_Tensor(path, dtype, base + start, end - start) for dtype, start, end in spans]


class Checkpoint:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self._tensors = [tensor for path in folder.glob(WEIGHTS) for tensor in _tensors(path)]
        if not self._tensors or not (folder / "config.json").exists():
            raise CannotRun(f"{name} is not a model with a config.json and {WEIGHTS}")
        config = self._read("config.json")
        self._config: dict[str, Any] = config | (config.get("text_config") or {})

    def _read(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        found: dict[str, Any] = json.loads(path.read_bytes()) if path.exists() else {}
        return found

    @cached_property
    def dtype(self) -> Dtype:
        """The dtype that most of its floating-point weights have."""
        sizes: Counter[Dtype] = Counter()
        for tensor in self._tensors:
            if tensor.dtype in _DTYPES:
                sizes[_DTYPES[tensor.dtype]] += tensor.size
        return sizes.most_common(1)[0][0]

    @property
    def context(self) -> int | None:
        return self._config.get("max_position_embeddings") or self._config.get("n_positions")

    @property
    def stops(self) -> set[int]:
        given = self._read("generation_config.json").get("eos_token_id")
        ids = self._config.get("eos_token_id") if given is None else given
        return {id for id in (ids if isinstance(ids, list) else [ids]) if id is not None}

    def facts(self, tokenizer: str) -> ModelFacts:
        """Every byte of the weights counts, as a damaged download also gives garbage.

        Their names, their shards and second copies of tied ones do not.
        """
        with ThreadPoolExecutor(min(machine.cores(), 8)) as pool:
            weights = digest(sorted(set(pool.map(_Tensor.digest, self._tensors))))
        config = self._config
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        flat = config | {"rope_type": rope.get("type", "default")} | rope
        settings = {
            key: value if isinstance(value, str) else f"{value:.9g}"
            for key, value in sorted(flat.items())
            if _ARITHMETIC.fullmatch(key) and isinstance(value, str | int | float)
        }
        routed = any(config.get(key) for key in _EXPERTS)
        return ModelFacts(self.name, weights, tokenizer, settings, routed, self._coarse())

    def _coarse(self) -> bool:
        """Whether activations are quantised too, as MLX, fp8, LLM.int8 and others declare it."""
        scheme = self._config.get("quantization_config") or {}
        groups = (scheme.get("config_groups") or {}).values()
        return bool(
            self._config.get("quantize_activations")
            or scheme.get("activation_scheme")
            or scheme.get("load_in_8bit")
            or any(group.get("input_activations") for group in groups)
        )
