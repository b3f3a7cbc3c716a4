"""Patch files: those in correctness/workarounds/, and a user's own, which are treated alike."""

import ast
import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path

from gemmwatch.backends.names import BACKENDS
from gemmwatch.errors import CannotRun, unknown
from gemmwatch.suite.location import suite_files

# A library that builds on another comes first.
_FRAMEWORKS = [adapter.framework for adapter in reversed(BACKENDS.values())]


@dataclass(frozen=True)
class Workaround:
    name: str
    """A file's stem if it is the suite's, and its name with the suffix if it is a user's."""
    path: Path
    spec: str
    """What --workaround takes for it."""
    digest: str
    """A digest of its code and of the files beside it that it imports, without comments."""
    summary: str
    framework: str
    """The library that it patches, going by its imports; empty if it imports none."""

    imports: frozenset[str] = frozenset()
    """The installed packages that it and those files import."""

    def fits(self, backend: str) -> bool:
        return self.framework == BACKENDS[backend].framework


def built_in(root: Path) -> dict[str, Workaround]:
    paths = suite_files(root, "correctness/workarounds")
    return {path.stem: _read(path, path.stem, path.stem) for path in paths}


def find_workaround(root: Path, text: str) -> Workaround:
    known, path = built_in(root), Path(text).expanduser()
    if text in known:
        return known[text]
    if path.suffix == ".py" or path.is_file():
        return _read(path, f"{path.stem}.py", text)
    raise unknown("workaround", text, [*known, "a file such as patch.py"])


def _read(path: Path, name: str, spec: str) -> Workaround:
    tree, path = _parsed(path), path.resolve()
    trees, imports = {path: tree}, set[str]()
    unread = [path]
    while unread:
        for package in sorted(_imported(trees[unread.pop()]) - sys.stdlib_module_names):
            beside = [*path.parent.glob(f"{package}.py"), *_package_files(path.parent / package)]
            if not beside or package in _FRAMEWORKS:
                imports.add(package)
                continue
            for file in beside:
                if file not in trees:
                    trees[file] = _parsed(file)
                    unread.append(file)
    summary = (ast.get_docstring(trees[path]) or "").partition("\n")[0].rstrip(".")
    digest = hashlib.sha256("\n".join(map(ast.unparse, trees.values())).encode()).hexdigest()[:8]
    framework = next((each for each in _FRAMEWORKS if each in imports), "")
    return Workaround(name, path, spec, digest, summary, framework, frozenset(imports))


def _package_files(folder: Path) -> list[Path]:
    """A folder with a setup.py is the checkout of an installed package, and is not imported."""
    return [] if (folder / "setup.py").exists() else sorted(folder.rglob("*.py"))


def _parsed(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise CannotRun(f"cannot read the workaround {path}: {error.strerror}") from error
    except (SyntaxError, ValueError) as error:
        raise CannotRun(f"the workaround {path} is not Python source: {error}") from error


def _imported(tree: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}
