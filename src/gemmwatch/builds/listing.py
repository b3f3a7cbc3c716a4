"""List the builds that can be installed here."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
from packaging.specifiers import SpecifierSet
from packaging.utils import BuildTag, canonicalize_name, parse_sdist_filename, parse_wheel_filename
from pypi_simple import (
    PYPI_SIMPLE_ENDPOINT,
    DistributionPackage,
    NoSuchProjectError,
    ProjectPage,
    PyPISimple,
    UnsupportedContentTypeError,
)

from gemmwatch.builds.build import Build
from gemmwatch.builds.hosts import Host
from gemmwatch.builds.pythons import python_of
from gemmwatch.builds.sources import Sources
from gemmwatch.builds.transfer import TIMEOUT_SECONDS, cause, session_for
from gemmwatch.errors import CannotRun
from gemmwatch.privacy import without_login


def list_builds(host: Host, sources: Sources, advice: str) -> list[Build]:
    """Oldest first, each with the file that pip would choose. `advice` is for a dead index.

    Source archives count only for a host that says how to compile them.
    """
    python = python_of(host)
    ranks = {tag: -place for place, tag in enumerate(python.tags)}
    candidates = []
    for file in _files(host.project, sources, advice):
        try:
            if host.build_requires and file.filename.endswith(".tar.gz"):
                name, version = parse_sdist_filename(file.filename)
                fits: list[tuple[int, BuildTag]] = [(-len(ranks), ())]
            else:
                name, version, number, tags = parse_wheel_filename(file.filename)
                fits = [(ranks[tag], number) for tag in tags if tag in ranks]
            pythons = SpecifierSet(file.requires_python or "")
        except ValueError:
            continue
        runs = pythons.contains(python.version, prereleases=True)
        if fits and runs and name == canonicalize_name(host.project):
            candidates.append(((not file.is_yanked, version, max(fits)), file))
    builds: dict[str, Build] = {}
    for (_, version, _), file in sorted(candidates, key=lambda candidate: candidate[0]):
        build = Build.of(version)
        released = file.upload_time.isoformat(timespec="seconds") if file.upload_time else ""
        builds[build.name] = replace(
            build,
            released=released or builds.get(build.name, build).released,
            yanked=file.is_yanked,
            url=file.url,
            sha256=file.digests.get("sha256", ""),
        )
    return sorted(builds.values(), key=lambda build: build.order)


def _files(project: str, sources: Sources, advice: str) -> Iterator[DistributionPackage]:
    default = sources.index or PYPI_SIMPLE_ENDPOINT
    indexes = () if sources.no_index else (default, *sources.extra_indexes)
    for url in (*sources.find_links, *indexes):
        is_index = url in indexes
        try:
            if (parts := urlsplit(url)).scheme in ("", "file"):
                path = Path(url2pathname(parts.path)).absolute()
                yield from _local(path / canonicalize_name(project) if is_index else path, project)
                continue
            with session_for(url, sources) as session:
                if is_index:
                    client = PyPISimple(url, session=session)
                    yield from client.get_project_page(project, timeout=TIMEOUT_SECONDS).packages
                else:
                    response = session.get(url, timeout=TIMEOUT_SECONDS)
                    response.raise_for_status()
                    yield from ProjectPage.from_html(project, response.content, url).packages
        except NoSuchProjectError:
            continue
        except (requests.RequestException, UnsupportedContentTypeError, ValueError) as error:
            problem = cause(error) or "its answer is not a package listing"
            raise CannotRun(
                f"cannot list {project} at {without_login(url)}: {problem}; {advice}"
            ) from None


def _local(path: Path, project: str) -> list[DistributionPackage]:
    """The files in a folder, and those that a page there links to."""
    found = [
        DistributionPackage(file.name, file.as_uri(), None, None, None, {}, None, None)
        for file in (path.glob("*.*") if path.is_dir() else [path])
    ]
    page = path / "index.html" if path.is_dir() else path
    if page.suffix == ".html" and page.is_file():
        found += ProjectPage.from_html(project, page.read_bytes(), page.as_uri()).packages
    return found
