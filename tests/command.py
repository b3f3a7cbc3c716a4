"""Run gemmwatch as a user does."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Finished:
    code: int
    out: str
    err: str


class Command:
    def __init__(self, folder, cache):
        self.folder, self.python, self.wrapper = folder, sys.executable, []
        self.variables = os.environ | {
            "GEMMWATCH_CACHE": str(cache),
            "GEMMWATCH_LOCK": str(folder / "timing.lock"),
            "PYTHONPATH": str(ROOT / "src"),
        }

    def start(self, *arguments, module="gemmwatch", **variables):
        return subprocess.Popen(
            [*self.wrapper, self.python, "-m", module, *map(str, arguments)],
            cwd=self.folder,
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        out, err = process.communicate()
        return Finished(process.returncode, out, err)

    def json(self, *arguments, **variables):
        """The command's end, and what it wrote for --json."""
        finished = self(*arguments, "--json", "out.json", **variables)
        assert (self.folder / "out.json").exists(), finished
        return finished, json.loads((self.folder / "out.json").read_text())

    def plant(self, source):
        """Run `source` at the start of every worker of the current environment."""
        folder = self.folder / "planted"
        folder.mkdir(exist_ok=True)
        body = textwrap.indent(textwrap.dedent(source), "    ")
        guard = "import sys\nif sys.argv[0].endswith('bootstrap.py'):\n"
        (folder / "sitecustomize.py").write_text(guard + body)
        self.variables["PYTHONPATH"] += f"{os.pathsep}{folder}"

    def clone_suite(self):
        """Make the folder a checkout, as far as asv and the suite are concerned."""
        shutil.copy(ROOT / "asv.conf.json", self.folder)
        for name in ("benchmarks", "correctness", "hosts"):
            shutil.copytree(ROOT / name, self.folder / name)
