import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from command import ROOT

FILES = sorted(ROOT.glob(".github/workflows/*.yml"))
WORKFLOWS = {path.name: yaml.safe_load(path.read_text()) for path in FILES}
HOST = WORKFLOWS["host.yml"]["jobs"]
METAL = WORKFLOWS["tests.yml"]["jobs"]["metal"]
GITHUBS_RUNNERS = ("ubuntu-latest", "macos-15")


def events(name):
    """That can start a workflow, through its callers too. YAML reads the key `on` as true."""
    found = set(WORKFLOWS[name][True]) - {"workflow_call"}
    for caller, workflow in WORKFLOWS.items():
        if any(job.get("uses", "").endswith(f"/{name}") for job in workflow["jobs"].values()):
            found |= events(caller)
    return found


def own_runner_jobs():
    return [
        (name, job)
        for name, workflow in WORKFLOWS.items()
        for job in workflow["jobs"].values()
        if "runs-on" in job and job["runs-on"] not in GITHUBS_RUNNERS
    ]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_actionlint_accepts_the_workflows():
    linted = subprocess.run(["actionlint", *FILES], cwd=ROOT, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_no_pull_request_reaches_a_self_hosted_runner():
    assert own_runner_jobs()
    for name, job in own_runner_jobs():
        assert events(name) == {"schedule", "workflow_dispatch"}
        assert job["permissions"] == {"contents": "read"}
        assert not any("${{" in step.get("run", "") for step in job["steps"])


def test_a_red_host_is_still_merged_and_published():
    upload = next(step for step in HOST["measure"]["steps"] if "upload" in step.get("uses", ""))
    assert upload["if"] == HOST["merge"]["if"] == "always()"
    assert "!cancelled()" in HOST["publish"]["if"]


def test_an_offline_host_holds_up_no_other_job():
    nightly = WORKFLOWS["nightly.yml"]
    assert nightly["jobs"]["host"]["strategy"]["fail-fast"] is False
    assert not any("host" in job.get("needs", ()) for job in nightly["jobs"].values())
    assert "concurrency" not in nightly


def test_a_pull_request_is_tested_and_may_write_nothing():
    assert [name for name in WORKFLOWS if "pull_request" in events(name)] == ["tests.yml"]
    workflow = WORKFLOWS["tests.yml"]
    assert events("tests.yml") == {"push", "pull_request"}
    assert workflow["permissions"] == {"contents": "read"}
    assert not any("permissions" in job for job in workflow["jobs"].values())
    assert workflow["jobs"]["linux"]["steps"][-1] == {"run": ".ci/run"}
    assert os.access(ROOT / ".ci/run", os.X_OK)


def test_every_action_is_githubs_own_at_one_version():
    used = {
        step["uses"]
        for workflow in WORKFLOWS.values()
        for job in workflow["jobs"].values()
        for step in job.get("steps", ())
        if "uses" in step
    }
    assert all(re.fullmatch(r"actions/[\w-]+@v\d+", action) for action in used)
    assert len({action.partition("@")[0] for action in used}) == len(used)


def metal_script(id):
    return next(step["run"] for step in METAL["steps"] if step.get("id") == id)


def run_for_mlx(script, folder, *more):
    """A command of the Metal job, with this Python and the variables of its row for MLX."""
    [row] = (row for row in METAL["strategy"]["matrix"]["include"] if row["backend"] == "mlx")
    script = script.replace("$BACKEND", row["backend"]).replace("$TESTS", row["tests"])
    command = [sys.executable, *shlex.split(script)[1:], *more]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.skipif(sys.platform == "darwin", reason="MLX finds Metal here")
def test_the_metal_job_fails_without_a_gpu():
    command, env = [sys.executable, "-c", metal_script("gpu")], os.environ | {"BACKEND": "mlx"}
    ended = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, "mlx finds no GPU\n")


@pytest.mark.slow
def test_the_metal_jobs_check_leaves_the_file_that_is_uploaded(tmp_path):
    ended = run_for_mlx(metal_script("check"), tmp_path, "linear:m=2,n=8,k=8,dtype=fp32")
    assert ended.returncode == 0, ended.stderr
    assert (tmp_path / METAL["steps"][-1]["with"]["path"]).exists()


@pytest.mark.slow
def test_the_metal_job_selects_device_tests():
    ended = run_for_mlx(metal_script("tests"), ROOT, "--collect-only")
    assert ended.returncode == 0, ended.stdout
