"""Digests of the files that this process computes with, whatever their versions claim."""

import os
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from gemmwatch.devices import machine

_CODE = {".py", ".so", ".dylib", ".metallib"}
_PRELOADS = ("LD_PRELOAD", "DYLD_INSERT_LIBRARIES")
_OURS = {"__main__", "gemmwatch"}
_CHUNK_BYTES = 1 << 20


def installation(imports: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """By name, the packages that are loaded or among `imports`, and the system's libraries.

    Digests go by content, so that a reinstalled environment matches its earlier self.
    """
    loaded = {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names - _OURS
    packages = defaultdict(set, {name: {*_files_of(name)} for name in {*loaded, *imports}})
    owned = {path for paths in packages.values() for path in paths}
    preloads = " ".join(os.environ.get(name, "") for name in _PRELOADS).replace(":", " ").split()
    system = {"preloaded libraries": {path for path in map(Path, preloads) if path.is_file()}}
    for path in _mapped_libraries() - owned:
        if "site-packages" in path.parts[:-1]:
            packages[path.parts[path.parts.index("site-packages") + 1]].add(path)
        elif ".cpython-" not in path.name:
            system[path.name] = {path}
    listed = zlib.crc32(" ".join(sorted(loaded)).encode())
    return (
        _digests(packages) | {"the set of imported packages": f"{listed:08x}"},
        _digests(system) | {"the instruction set": machine.instruction_set()},
    )


def _files_of(package: str) -> Iterator[Path]:
    module = sys.modules.get(package)
    spec = getattr(module, "__spec__", None) if package in sys.modules else find_spec(package)
    if spec and spec.submodule_search_locations:
        for folder in spec.submodule_search_locations:
            yield from (path for path in Path(folder).resolve().rglob("*") if path.suffix in _CODE)
    elif spec and spec.has_location and spec.origin:
        yield Path(spec.origin).resolve()


def _mapped_libraries() -> set[Path]:
    """macOS keeps its own libraries in a sealed cache, for which its version stands."""
    if sys.platform != "linux":
        return set()
    rows = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines())
    return {Path(row[5]) for row in rows if len(row) == 6 and "x" in row[1] and ".so" in row[5]}


def _digests(groups: dict[str, set[Path]]) -> dict[str, str]:
    with ThreadPoolExecutor(min(machine.cores(), 8)) as pool:
        return dict(sorted(zip(groups, pool.map(_digest, groups.values()), strict=True)))


def _digest(paths: set[Path]) -> str:
    checksum = 0
    for path in filter(Path.is_file, sorted(paths)):
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"
