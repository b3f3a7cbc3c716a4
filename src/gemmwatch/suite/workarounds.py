"""Patch files: those in correctness/workarounds/, and a user's own, which are treated alike."""

import ast
import hashlib
from dataclasses import dataclass
from pathlib import Path

from gemmwatch.backends.names import BACKENDS
from gemmwatch.errors import CannotRun, unknown


@dataclass(frozen=True)
class Workaround:
    name: str
    """A file's stem if it is the suite's, and its name with the suffix if it is a user's."""
    path: Path
    spec: str
    """What --workaround takes for it."""
    digest: str
    """Of its code, so that records outlive a new comment or line ending, but not an edit."""
    summary: str
    framework: str
    """The library that it patches, going by its imports; empty if it imports none."""

    def fits(self, backend: str) -> bool:
        return self.framework == BACKENDS[backend].framework


def built_in(root: Path) -> dict[str, Workaround]:
    paths = sorted((root / "correctness" / "workarounds").glob("[!_.]*.py"))
    return {path.stem: _read(path, path.stem, path.stem) for path in paths}


def find_workaround(root: Path, text: str) -> Workaround:
    known, path = built_in(root), Path(text).expanduser()
    if text in known:
        return known[text]
    if path.suffix == ".py" or path.is_file():
        return _read(path, f"{path.stem}.py", text)
    raise unknown("workaround", text, [*known, "a file such as patch.py"])


def _read(path: Path, name: str, spec: str) -> Workaround:
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise CannotRun(f"cannot read the workaround {path}: {error.strerror}") from error
    except (SyntaxError, ValueError) as error:
        raise CannotRun(f"the workaround {path} is not Python source: {error}") from error
    summary = (ast.get_docstring(tree) or "").partition("\n")[0].rstrip(".")
    digest = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:8]
    return Workaround(name, path.resolve(), spec, digest, summary, _framework(tree))


def _framework(tree: ast.Module) -> str:
    """A library that builds on another comes after it among the backends."""
    imported = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or alias.name for alias in node.names]
            imported |= {name.partition(".")[0] for name in names}
    frameworks = (adapter.framework for adapter in reversed(BACKENDS.values()))
    return next((name for name in frameworks if name in imported), "")
