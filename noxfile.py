"""Sessions: one bench-<name> for each file in hosts/, and some for the site and development."""

import hashlib
import os
import subprocess
import tomllib
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["tests", "lint"]
nox.options.default_venv_backend = "venv"  # its pip honours the user's pip settings; uv would not
nox.options.reuse_venv = "yes"
nox.options.error_on_external_run = True

ROOT = Path(__file__).parent


def install(session: nox.Session, *groups: str) -> None:
    """Install gemmwatch and dependency groups, unless the reused environment is up to date."""
    project = ROOT / "pyproject.toml"
    wanted = hashlib.sha256(project.read_bytes() + bytes(ROOT)).hexdigest()
    stamp = Path(session.virtualenv.location) / "installed"
    if not stamp.exists() or stamp.read_text() != wanted:
        extra = nox.project.dependency_groups(nox.project.load_toml(project), *groups)
        if session.run_install("python", "-m", "pip", "install", "-e", ".", *extra, silent=True):
            stamp.write_text(wanted)


def gemmwatch(session: nox.Session, *arguments: str) -> None:
    """Run the command, keeping its exit 2, which nox would turn into the 1 of a wrong kernel."""
    install(session)
    session.log(f"gemmwatch {' '.join(arguments)}")
    variables = os.environ | {"GEMMWATCH_LAUNCHER": str(os.getpid())}
    command = [Path(session.bin) / "python", "-m", "gemmwatch", *arguments]
    code = subprocess.run(command, cwd=session.invoked_from, env=variables, check=False).returncode
    if code == 1:
        session.error("see the findings above")
    if code:
        raise SystemExit(code if code > 0 else 128 - code)


def add_bench_session(host: Path) -> None:
    def bench(session: nox.Session) -> None:
        gemmwatch(session, "run", "--host", host.stem, *session.posargs)

    try:
        bench.__doc__ = str(tomllib.loads(host.read_text("utf-8-sig")).get("description", ""))
    except ValueError:
        bench.__doc__ = "Its host file is broken; run the session to see how"
    nox.session(name=f"bench-{host.stem}")(bench)


for host_file in sorted(ROOT.glob("hosts/[!.]*.toml")):
    add_bench_session(host_file)


@nox.session
def bisect(session: nox.Session) -> None:
    """Name the build that changed a case: nox -s bisect -- A B [CASE...] --host H"""
    gemmwatch(session, "bisect", *session.posargs)


@nox.session
def publish(session: nox.Session) -> None:
    """Build the site from results/ into .asv/html; with `-- --preview`, serve it too."""
    install(session)
    session.run("asv", "publish", *(word for word in session.posargs if word != "--preview"))
    if "--preview" in session.posargs:
        session.run("asv", "preview", "--browser")


@nox.session
def screenshot(session: nox.Session) -> None:
    """Publish, and draw docs/board.png from the board. It needs Chromium."""
    install(session)
    session.install("playwright")
    session.run("asv", "publish")
    session.run("python", "docs/screenshot.py", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """The tests, on real torch and MLX wheels."""
    install(session, "test")
    session.run("pytest", "-n", "2", "--dist", "worksteal", *session.posargs)


@nox.session(name="tests-slow")
def tests_slow(session: nox.Session) -> None:
    """The tests that take from ten seconds to minutes each."""
    install(session, "test")
    session.run("pytest", "-m", "slow", *session.posargs)


@nox.session
def examples(session: nox.Session) -> None:
    """The kernels in examples/, with Triton and bitsandbytes."""
    install(session, "examples")
    session.run("pytest", "-m", "slow", "tests/declared/test_examples.py", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code; strict mypy and import-linter on the source."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def perf(session: nox.Session) -> None:
    """Measure gemmwatch itself against its speed targets."""
    install(session, "test")
    session.run("python", "-m", "perf", *session.posargs)
