"""Language models: fetching one, its tokenizer, and the library that runs it on a backend."""

from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from gemmwatch.backends.language_model import Feed
from gemmwatch.backends.names import BACKENDS
from gemmwatch.backends.opening import open_backend
from gemmwatch.commands.drift.checkpoint import WEIGHTS, Checkpoint, digest, public_name
from gemmwatch.commands.drift.recording import Engine, Token
from gemmwatch.commands.drift.spelling import one_line, speller
from gemmwatch.errors import CannotRun, unknown
from gemmwatch.oracle.formats import Dtype
from gemmwatch.words import printable


class _ModelLibrary(NamedTuple):
    module: str
    adapter: str
    extra: str


_LIBRARIES = {
    "torch": _ModelLibrary("transformers", "torch_model", "drift-torch"),
    "mlx": _ModelLibrary("mlx_lm", "mlx_model", "drift-mlx"),
}
_FILES = [WEIGHTS, "*.json", "*.jinja", "*.model", "*.tiktoken", "*.txt"]


def require_library(backend: str | None) -> str | None:
    """The backend to open, where None is torch's best device. Imports no library."""
    usable = [name for name, adapter in BACKENDS.items() if adapter.framework in _LIBRARIES]
    if backend is not None and backend not in usable:
        raise unknown("backend for a model", backend, usable)
    frameworks = [BACKENDS[backend].framework] if backend else list(_LIBRARIES)
    for framework in frameworks:
        if find_spec(framework) and find_spec(_LIBRARIES[framework].module):
            return backend or (framework if framework in BACKENDS else None)
    needs = " or ".join(f"{name} with {_LIBRARIES[name].module}" for name in frameworks)
    extras = " or ".join(f"'gemmwatch[{_LIBRARIES[name].extra}]'" for name in frameworks)
    raise CannotRun(f"running a model needs {needs}; pip install {extras}")


def fetch(name: str) -> Checkpoint:
    """Find a model in a folder, or else on the Hugging Face hub or in its cache."""
    from huggingface_hub import snapshot_download

    folder = Path(name).expanduser()
    if folder.is_dir():
        return Checkpoint(folder.resolve().name, folder)
    short = printable(public_name(name))
    if folder.exists() or short != name:
        raise CannotRun(f"the model {short} is not a folder; give a folder or a name on the hub")
    try:
        found = snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["*/*"])
    except (OSError, ValueError) as error:
        reason = one_line(str(error))
        raise CannotRun(f"{name} is not a folder, and the hub did not give it: {reason}") from None
    return Checkpoint(name, Path(found))


class Tokenizer:
    """transformers' own, which mlx-lm uses too."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        from transformers import AutoTokenizer

        self._inner: Any = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
        self._pieces: dict[int, str] = {id: text for text, id in self._inner.get_vocab().items()}
        self._spell = speller(self._pieces.values())
        self.has_template = bool(self._inner.chat_template)
        self.stops: set[int] = (checkpoint.stops | {self._inner.eos_token_id}) - {None}
        self.digest = digest(f"{id} {text}".encode() for id, text in sorted(self._pieces.items()))

    def encode(self, text: str, chat: bool) -> list[int]:
        if not chat:
            return list(self._inner.encode(text))
        messages = [{"role": "user", "content": text}]
        return list(
            self._inner.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        )

    def decode(self, ids: Sequence[int]) -> str:
        shown = [id for id in ids if id in self._pieces and id not in self.stops]
        return str(self._inner.decode(shown, clean_up_tokenization_spaces=False))

    def token(self, id: int) -> Token:
        """A model's output may be padded beyond its vocabulary."""
        return Token(id, self._spell(self._pieces.get(id, "")))

    @cached_property
    def ids(self) -> dict[bytes, int]:
        """A byte has a token of its own only as a fallback, so any other spelling wins."""
        order = sorted(self._pieces, key=lambda id: not self._pieces[id].startswith("<0x"))
        return {self.token(id).data: id for id in order}


def load_model(
    checkpoint: Checkpoint, dtype: Dtype, backend_name: str | None
) -> tuple[Engine, Callable[[], Feed]]:
    """What runs it, and the function that starts a new text."""
    device = open_backend(backend_name).device
    library, platform = _LIBRARIES[BACKENDS[device.name].framework], device.describe()
    description = (
        f"{library.module} {version(library.module)}, {platform.package} {platform.version} "
        f"on {platform.device} ({device.name})"
    )
    tf32 = device.contract(dtype).operand_bits < 24
    adapter = import_module(f"gemmwatch.backends.{library.adapter}")
    engine = Engine(description, dtype, tf32=tf32 and dtype is Dtype.FP32)
    return engine, adapter.load(checkpoint, dtype, device)
