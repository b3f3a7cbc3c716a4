"""Spaces, accents and a shell's special characters, in every path at once."""

import json
import shlex
import shutil
import subprocess

import pytest

from command import ROOT, Command
from loopback import Index
from planted import CASE, WRONG

ODD = "l'été à Köln (2) #1 [東京] 50%"


@pytest.mark.slow
def test_every_command_works_in_oddly_named_folders(tmp_path):
    checkout, cache = tmp_path / f"clone {ODD}", tmp_path / f"cache {ODD}"
    shutil.copytree(ROOT / "src", checkout / "src")
    gemmwatch = Command(checkout, cache)
    gemmwatch.variables["PYTHONPATH"] = str(checkout / "src")
    (checkout / f"{ODD}.txt").write_text(f"{CASE}  # {ODD}\n", "utf-8")
    cases, results = ("--cases", f"{ODD}.txt"), ("--results", f"results {ODD}")

    def ends(code, *arguments):
        finished = gemmwatch(*arguments)
        assert finished.code == code, finished
        return finished.out

    with Index(tmp_path / "index") as index:
        upstream = index.repository(ODD)
        commits = [upstream.commit(plant)[:10] for plant in ("", WRONG)]
        index.write_host(gemmwatch, repository=str(upstream.folder))
        wheel = shutil.copy(index.add("1.0"), checkout)
        ends(0, "run", "--host", "night", "--build", wheel, *cases, *results)
        ends(0, "run", "--host", "night", "--build", index.add_nightly(0), *cases, *results)
        ends(0, "bisect", *commits, "--host", "night", *cases, *results, "--json", f"{ODD}.json")
    assert json.loads((checkout / f"{ODD}.json").read_text())["changes"][0]["after"] == commits[1]

    [faulty] = cache.glob(f"environments/mlx-{commits[1]}-*")
    finding = ends(1, "check", "--python", faulty, "--backend", "mlx", *cases)
    explain = shlex.split(finding.split("next: gemmwatch ")[1].splitlines()[0])
    ends(0, *explain, "--out", ODD, "--budget", 1)
    assert subprocess.run([faulty / "bin/python", checkout / ODD / "repro.py"]).returncode == 1

    assert "night" in ends(0, "status", *results)
    ends(0, "publish", *results, "--out", f"site {ODD}")
    assert commits[1] in (checkout / f"site {ODD}/board/data/overview.js").read_text()
    assert gemmwatch("publish", module="asv", GEMMWATCH_RESULTS=results[1]).code == 0
