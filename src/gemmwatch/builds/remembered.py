"""The nightlies that an index has ever listed. It hides old ones for a while before they go."""

import json
import sysconfig
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from gemmwatch.builds.build import Build
from gemmwatch.builds.cache import cache_folder, changing, digest
from gemmwatch.builds.hosts import Host
from gemmwatch.builds.pythons import python_of
from gemmwatch.files import replace_text
from gemmwatch.privacy import without_login


def recall(host: Host) -> list[Build]:
    try:
        return [
            replace(Build.of(Version(version)), released=released, url=url, sha256=sha256)
            for version, released, url, sha256 in json.loads(_path(host).read_text())
        ]
    except (FileNotFoundError, ValueError, TypeError):  # the next listing writes it anew
        return []


def remember(host: Host, listed: list[Build]) -> None:
    path = _path(host)
    with changing(path):
        builds = sorted({*listed} | {*recall(host)}, key=lambda build: build.order)
        rows = [
            [str(each.version), each.released, without_login(each.url), each.sha256]
            for each in builds
        ]
        replace_text(path, json.dumps(rows, indent=0))


def _path(host: Host) -> Path:
    key = digest(
        (without_login(host.nightlies), python_of(host).cache_tag, sysconfig.get_platform())
    )
    return cache_folder() / "listings" / f"{host.project}-{key}.json"
