"""Deploy an uploaded site to GitHub Pages, and print its address.

Pages names a deployment after a commit, and may ignore a second one of that commit.
actions/deploy-pages always gives the workflow's own, which is the same all night. So this gives
the commit of the results instead; Pages refuses a name that is no commit of the repository.
"""

import argparse
import json
import os
import sys
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

_FAILED = (
    "deployment_failed",
    "deployment_content_failed",
    "deployment_cancelled",
    "deployment_lost",
)


def deploy(artifact: int, commit: str, interval_s: float) -> str:
    """Wait until the site is served. The job's own time limit ends a deployment that is stuck."""
    env = os.environ
    identity = _call(env["ACTIONS_ID_TOKEN_REQUEST_URL"], env["ACTIONS_ID_TOKEN_REQUEST_TOKEN"])
    url = f"{env['GITHUB_API_URL']}/repos/{env['GITHUB_REPOSITORY']}/pages/deployments"
    body = {"artifact_id": artifact, "pages_build_version": commit, "oidc_token": identity["value"]}
    created = _call(url, env["GITHUB_TOKEN"], json.dumps(body).encode())
    while True:
        time.sleep(interval_s)
        status = _call(f"{url}/{commit}", env["GITHUB_TOKEN"])["status"]
        if status == "succeed":
            return created["page_url"]
        if status in _FAILED:
            sys.exit(f"Pages ended the deployment of {commit} with {status}")


def _call(url: str, token: str, body: bytes | None = None) -> dict[str, str]:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with urlopen(Request(url, body, headers), timeout=60) as response:
        return json.load(response)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", type=int, help="The id of the uploaded site.")
    parser.add_argument("commit", help="That of the results which the site shows.")
    parser.add_argument("--interval", type=float, default=5, help="Seconds between two looks.")
    given = parser.parse_args()
    try:
        print(deploy(given.artifact, given.commit, given.interval))
    except HTTPError as error:
        sys.exit(
            f"GitHub answered {error.code}: {error.read().decode()}\n"
            "Check that the source of Pages is GitHub Actions."
        )


if __name__ == "__main__":
    main()
