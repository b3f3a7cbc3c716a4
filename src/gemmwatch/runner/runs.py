"""Where the journal keeps a build, and the header that describes a new run of it."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timezone

from gemmwatch.builds.build import Build
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.builds.environments import pins
from gemmwatch.builds.hosts import Host
from gemmwatch.builds.upstream import upstream_ref
from gemmwatch.devices.machine import machine_name
from gemmwatch.journal.storage import JUDGE, TIMER, Configuration, Run, SeriesPoint
from gemmwatch.records.record import Platform
from gemmwatch.runner.session import Session
from gemmwatch.suite.workarounds import Workaround


def configuration_of(host: Host, build: Build | None = None) -> Configuration:
    return Configuration(JUDGE, TIMER, pins(host, build))


def point_of(
    catalogue: Catalogue, build: Build, platform: Platform | None = None, machine: str | None = None
) -> SeriesPoint:
    """Where the journal keeps a build's records. It needs no worker, and so no install.

    Only a host that runs on a GPU without declaring `gpu` needs `platform` to name its machine.
    """
    host = catalogue.host
    device = platform.device if platform and not host.gpu else catalogue.device.name
    setup = configuration_of(host, build).label
    return SeriesPoint(machine or machine_name(device), host.name, host.package, build.name, setup)


def run_of(
    catalogue: Catalogue,
    build: Build,
    session: Session,
    workarounds: Iterable[Workaround | None],
    machine: str | None = None,
) -> Run:
    """The head of a new file in the journal. An environment's `build` knows its date of release."""
    host, platform = catalogue.host, session.platform
    imports = {name for each in workarounds if each for name in each.imports}
    packages, system = session.installation(imports)
    return Run(
        started=datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
        machine=point_of(catalogue, build, platform, machine).machine,
        host=host.name,
        build=build.name,
        released=build.released,
        commit=upstream_ref(host, build, platform.commit),
        repository=host.repository,
        setup=configuration_of(host, build),
        platform=replace(platform, package=host.package),
        depth=build.depth,
        packages=packages,
        system=system,
    ).scrubbed()
