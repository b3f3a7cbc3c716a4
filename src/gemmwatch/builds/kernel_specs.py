"""What `--kernel` and a host's `kernels` take: FILE.py:NAME, or MODULE:NAME."""

import ast
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from gemmwatch.errors import CannotRun, summary

_DOTTED = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")


@dataclass(frozen=True)
class KernelSpec:
    source: str
    """A file's absolute path, or a module's name."""
    name: str
    folder: str
    """Where the file's imports, or the module, are looked for if they are not installed."""

    @classmethod
    def parse(cls, text: str, base: Path) -> "KernelSpec":
        """A relative path starts at `base`."""
        source, _, name = text.rpartition(":")
        if not (_DOTTED.fullmatch(name) and (source.endswith(".py") or _DOTTED.fullmatch(source))):
            raise CannotRun(f"{text!r} does not name a kernel; write FILE.py:NAME or MODULE:NAME")
        if not source.endswith(".py"):
            return cls(source, name, str(base.absolute()))
        path = (base / Path(source).expanduser()).resolve()
        if not path.is_file():
            raise CannotRun(
                f"there is no file {base / source}, which should hold the kernel {name}"
            )
        outside = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
        return cls(str(path), name, str(outside))

    @property
    def path(self) -> Path | None:
        return Path(self.source) if self.source.endswith(".py") else None

    @property
    def digest(self) -> str:
        """Of its file's code, without comments. A module's code belongs to some build."""
        try:
            code = ast.unparse(ast.parse(self.path.read_bytes())) if self.path else ""
        except (SyntaxError, ValueError) as error:
            raise CannotRun(f"{self.source} cannot be imported: {summary(error)}") from error
        return hashlib.sha256(code.encode()).hexdigest()[:8]

    @property
    def label(self) -> str:
        """Without the folders, so that it may be published."""
        return f"{self.path.name if self.path else self.source}:{self.name}"
