"""The fleet's steps that hold logic. It needs only git and the standard library.

The results branch is read and written through an index of its own, so the checkout is untouched.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

BRANCH = "results"

_ATTEMPTS = 10
_BOT = ("github-actions[bot]", "41898282+github-actions[bot]@users.noreply.github.com")


def matrix(wanted: str) -> None:
    """Print the hosts as JSON: those of `wanted`, or all in hosts/ if it is empty."""
    hosts = sorted(path.stem for path in Path("hosts").glob("[!.]*.toml"))
    names = wanted.replace(",", " ").split()
    for name in names:
        if name not in hosts:
            sys.exit(f"unknown host {name!r}; the choices are {', '.join(hosts)}")
    print(json.dumps([host for host in hosts if host in names or not names]))


def restore(folder: str) -> None:
    """Copy the results branch into a folder, and print its commit if it exists."""
    if tip := _fetch():
        with TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            _git("read-tree", tip, **index)
            _git(
                "checkout-index", "--all", "--force", f"--prefix={Path(folder).resolve()}/", **index
            )
        print(tip)


def merge(folder: str) -> None:
    """Add a folder's journal files to the results branch, whoever else is pushing to it."""
    files = {
        "/".join(path.relative_to(folder).parts[-2:]): path  # machine/run.jsonl, however deep
        for path in sorted(Path(folder).rglob("[!.]*.jsonl"))
        if path.is_file() and not path.is_symlink()
    }
    for attempt in range(_ATTEMPTS):
        if not (commit := _commit(_fetch(), files)):
            print("Nothing new to merge")
            return
        push = ["git", "push", "--quiet", "origin", f"{commit}:refs/heads/{BRANCH}"]
        if not subprocess.run(push, check=False).returncode:
            print(f"Merged into {BRANCH} as {commit[:10]}")
            return
        time.sleep(random.uniform(0, 0.2 * (attempt + 1)))
    sys.exit(f"cannot push to {BRANCH}; check that the workflow may write to it")


def _commit(tip: str, files: dict[str, Path]) -> str:
    """Of `tip` with the files added; empty if it has them all."""
    held = set(_git("ls-tree", "-r", "-z", "--name-only", tip).split("\0")) if tip else set()
    new = [name for name in files if name not in held or _extends(files[name], f"{tip}:{name}")]
    if not new:
        return ""
    with TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        _git("read-tree", tip or "--empty", **index)
        for name in new:
            blob = _git("hash-object", "-w", "--no-filters", "--", str(files[name]))
            _git("update-index", "--add", "--cacheinfo", "100644", blob, name, **index)
        tree = _git("write-tree", **index)
    machines = ", ".join(sorted({name.partition("/")[0] for name in new}))
    identity = ["-c", f"user.name={_BOT[0]}", "-c", f"user.email={_BOT[1]}"]
    parent = ["-p", tip] if tip else []
    return _git(*identity, "commit-tree", tree, *parent, "-m", f"Add results from {machines}")


def _extends(path: Path, blob: str) -> bool:
    """A journal file only grows, so nothing else may replace one."""
    held, offered = subprocess.check_output(["git", "cat-file", "blob", blob]), path.read_bytes()
    if not (offered.startswith(held) or held.startswith(offered)):
        print(f"::warning::{path} differs from the recorded file of that name, which is kept")
    return offered != held and offered.startswith(held)


def _fetch() -> str:
    """The branch's last commit; empty before the first results."""
    ref = f"refs/heads/{BRANCH}"
    if not _git("ls-remote", "origin", ref):
        return ""
    _git("fetch", "--quiet", "--no-tags", "origin", ref)
    return _git("rev-parse", "FETCH_HEAD")


def _git(*arguments: str, **variables: str) -> str:
    return subprocess.check_output(
        ["git", *arguments], env=os.environ | variables, text=True
    ).strip()


def main() -> None:
    steps = {step.__name__: step for step in (matrix, restore, merge)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("argument", help="For matrix, the hosts wanted; otherwise a folder.")
    given = parser.parse_args()
    try:
        steps[given.step](given.argument)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{' '.join(error.cmd)} failed")


if __name__ == "__main__":
    main()
