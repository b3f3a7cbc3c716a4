"""`gemmwatch builds`: what can be installed here, and what has been measured."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from gemmwatch.builds.build import Build
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.builds.installing import kept_wheel
from gemmwatch.journal.storage import Measured
from gemmwatch.output.tables import aligned
from gemmwatch.records.record import Status
from gemmwatch.records.versions import BuildKind
from gemmwatch.runner.runs import configuration_of

_COMMITS = 20


def build_lines(catalogue: Catalogue, history: Iterable[Measured]) -> list[str]:
    notes: dict[Build, list[str]] = defaultdict(list)
    for measured in history:
        run, tally = measured.run, Counter(record.status for record in measured.records.values())
        commit = run.commit if run.commit.startswith(run.build) else ""
        build = Build(run.build, released=run.released, commit=commit, depth=run.depth)
        counts = ", ".join(f"{tally[status]:,} {status}" for status in Status if tally[status])
        other = (
            ""
            if run.setup == configuration_of(catalogue.host, build)
            else " (another configuration)"
        )
        notes[build].append(f"{run.machine}: {counts}{other}")
    offered = _offered(catalogue)
    rows = [["build", "released", "installable", "measured"]]
    for build in sorted({*offered} | {*notes}, key=lambda build: build.order):
        available = offered.get(build, "source" if build.commit else "no")
        released = build.released[:10] or str(build.day or "-")
        rows.append([build.name, released, available, "; ".join(notes[build]) or "-"])
    return aligned(rows, left=range(4))


def _offered(catalogue: Catalogue) -> dict[Build, str]:
    host = catalogue.host
    if host.from_source:
        commits = catalogue.repository.latest(_COMMITS)
        return {build: "cached" if kept_wheel(host, build) else "source" for build in commits}
    catalogue.latest()  # raises if the index has nothing for this machine
    offered = {}
    for kind in (BuildKind.RELEASE, BuildKind.NIGHTLY):
        listed = {*catalogue.listed(kind)}
        for build in catalogue.known(kind):
            if build in listed:
                offered[build] = "yanked" if build.yanked else "yes"
            else:
                offered[build] = "cached" if kept_wheel(host, build) else "unlisted"
    return offered
