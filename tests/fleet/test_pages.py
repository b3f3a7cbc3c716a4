"""publish.yml's steps, against a Pages on the loopback that serves each commit's first site."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

from command import ROOT
from loopback import Upstream

WORKFLOW = yaml.safe_load((ROOT / ".github/workflows/publish.yml").read_text())
STEPS = {step.get("id"): step for step in WORKFLOW["jobs"]["pages"]["steps"]}
DEPLOYMENTS = "/repos/owner/name/pages/deployments"


class Pages(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        if (self.path, self.headers["Authorization"]) == ("/identity", "Bearer asking"):
            return self.answer(200, value="signed")
        assert self.path.removeprefix(f"{DEPLOYMENTS}/") in self.server.sites
        return self.answer(200, status=self.server.statuses.pop(0))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        sent = self.path, self.headers["Authorization"], body["oidc_token"]
        commits = self.server.origin.git("rev-list", "--all").split()
        if (
            sent != (DEPLOYMENTS, "Bearer job", "signed")
            or body["pages_build_version"] not in commits
        ):
            return self.answer(404, message="Not Found")
        self.server.sites.setdefault(body["pages_build_version"], body["artifact_id"])
        return self.answer(200, page_url="the-site")

    def answer(self, code, **body):
        self.send_response(code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def pages(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Pages) as server:
        server.origin, server.sites = Upstream(tmp_path / "origin", "", "mlx"), {}
        server.origin.commit(files={"README": ""})
        server.origin.git("clone", "--quiet", server.origin.folder, tmp_path / "job")
        (tmp_path / "job" / ".github").symlink_to(ROOT / ".github")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def job(pages, tmp_path):
    """Runs a script as a step does, and gives its outputs or else its error."""
    address, outputs = f"http://127.0.0.1:{pages.server_port}", tmp_path / "outputs"
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GITHUB_OUTPUT": str(outputs),
        "GITHUB_API_URL": address,
        "GITHUB_REPOSITORY": "owner/name",
        "GITHUB_TOKEN": "job",
        "ACTIONS_ID_TOKEN_REQUEST_URL": f"{address}/identity",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "asking",
    }

    def run(script, **given):
        outputs.write_text("")
        script = script.replace("pages.py", "pages.py --interval 0")
        command, env = ["bash", "-e", "-c", script], variables | given
        ended = subprocess.run(
            command, cwd=tmp_path / "job", env=env, capture_output=True, text=True
        )
        found = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
        return ended.stderr if ended.returncode else found

    return run


def publish(job, artifact):
    """After one more host has merged its results."""
    job(f"mkdir -p new/m; echo > new/m/{artifact}.jsonl; python3 .github/fleet.py merge new")
    assert STEPS["deploy"]["env"]["RESULTS"] == "${{ steps.restore.outputs.commit }}"
    commit = job(STEPS["restore"]["run"])["commit"]
    return job(STEPS["deploy"]["run"], ARTIFACT=str(artifact), RESULTS=commit)


def test_each_site_of_one_night_is_served(pages, job):
    pages.statuses = ["deployment_in_progress", "deployment_attempt_error", "succeed", "succeed"]
    assert publish(job, 1) == publish(job, 2) == {"url": "the-site"}
    assert (list(pages.sites.values()), pages.statuses) == ([1, 2], [])


def test_a_deployment_that_fails_fails_the_job(pages, job):
    pages.statuses = ["deployment_in_progress", "deployment_content_failed"]
    assert "deployment_content_failed" in publish(job, 1)


def test_a_refusal_says_what_to_check(job):
    said = job(STEPS["deploy"]["run"], ARTIFACT="1", RESULTS="no-commit")
    assert "404" in said and "source of Pages" in said
