"""A script that prints what an environment holds of a package, without importing it."""

import hashlib
import json
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path


def ask(package: str, distribution: str) -> "dict[str, object]":
    found = {"python": "{}.{}".format(*sys.version_info)}
    missing = [name for name in (package, "numpy", "ml_dtypes") if not find_spec(name)]
    installed = {f"{each.metadata['Name']} {each.version}" for each in metadata.distributions()}
    own = [each for name in (distribution, package) for each in metadata.distributions(name=name)]
    if missing or not own:
        return {**found, "missing": missing or [package]}
    state: list[object] = [sorted(installed), own[0].read_text("RECORD")]
    # A package that is rebuilt in place changes neither its version nor its RECORD.
    if not state[1] or '"editable"' in (own[0].read_text("direct_url.json") or ""):
        spec = find_spec(package)
        folders = (spec and spec.submodule_search_locations) or ()
        files = sorted(file for folder in folders for file in Path(folder).rglob("*"))
        kept = (file for file in files if file.is_file() and file.suffix != ".pyc")
        state += [(file.name, file.stat().st_mtime_ns) for file in kept]
    digest = hashlib.sha256(repr(state).encode()).hexdigest()
    return {**found, "version": own[0].version, "digest": digest}


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    print("\ngemmwatch", json.dumps(ask(*sys.argv[1:])))  # the environment may print, too
