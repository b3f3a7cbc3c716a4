"""Arguments that commands share, and their checks."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gemmwatch import progress
from gemmwatch.errors import CannotRun, Unsupported, unknown
from gemmwatch.words import Word

if TYPE_CHECKING:
    from gemmwatch.builds.choosing import Catalogue
    from gemmwatch.builds.kernel_specs import KernelSpec
    from gemmwatch.journal.storage import Journal
    from gemmwatch.ops.cases import Subject
    from gemmwatch.suite.loading import Suite


class FailOn(Word):
    ANY = "any"
    NEW = "new"


Cases = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CASE]...",
        help="Case ids such as linear:m=2x13,n=1024,k=1024,dtype=bf16, in place of the suite.",
        show_default=False,
    ),
]
CaseFiles = Annotated[
    list[Path] | None,
    typer.Option("--cases", metavar="FILE", help="Case ids, one on each line; may be repeated."),
]
Workaround = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Run under this workaround, or your own patch.py."),
]
Ops = Annotated[
    list[str] | None, typer.Option("--op", metavar="OP", help="Only this op; may be repeated.")
]
Host = Annotated[
    str, typer.Option("--host", metavar="HOST", help="Such as cpu, or a host file's path.")
]
Kernels = Annotated[
    list[str] | None,
    typer.Option(
        "--kernel",
        metavar="FILE.py:NAME",
        help="Your own kernel, in place of the library's; or MODULE:NAME. May be repeated.",
    ),
]
Build = Annotated[
    str | None,
    typer.Option(
        "--build",
        metavar="V",
        help="A version, a date, latest, a wheel file or git:REF. The host has a default.",
    ),
]
Python = Annotated[
    str | None, typer.Option(metavar="PATH", help="Use this environment, and install nothing.")
]
Results = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The journal's folder. Default: results/.")
]
Machine = Annotated[
    str | None, typer.Option(metavar="NAME", help="Default: the name of the device.")
]
Timeout = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        min=0.5,
        help="How long one call may take before it counts as hung. Default: 20, more if large.",
    ),
]
Before = Annotated[str, typer.Argument(metavar="A", help="The older build, as --build takes it.")]
After = Annotated[str, typer.Argument(metavar="B", help="The newer build.")]
Json = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write the answer.")]
Failures = Annotated[
    FailOn, typer.Option("--fail-on", help="With new, faults known on this build exit 0.")
]


def subjects(
    ids: list[str] | None, files: list[Path] | None = None, ops: list[str] | None = None
) -> "list[Subject]":
    """Refuses a case that cannot fit in memory, or that `ops` exclude, before anything starts."""
    from gemmwatch.devices import machine
    from gemmwatch.ops.cases import steps_of
    from gemmwatch.ops.ids import format_id, parse_id
    from gemmwatch.suite.case_files import read_cases

    _require_ops(ops)
    parsed = [parse_id(text) for text in ids or ()]
    if dropped := [subject for subject in parsed if ops and subject.op not in ops]:
        raise CannotRun(f"--op would leave out {format_id(dropped[0])}; drop one or the other")
    for path in files or ():
        parsed += (listed := read_cases(path))
        if left_out := sum(subject.op not in ops for subject in listed) if ops else 0:
            progress.say(f"--op leaves out {left_out:,} of the {len(listed):,} cases in {path}")
    for case in (step for subject in parsed for step in steps_of(subject)):
        try:
            machine.require_memory(case, machine.memory())
        except Unsupported as reason:
            raise CannotRun(f"{format_id(case)} {reason}; make it smaller") from None
    return parsed


def build_text(build: str | None, python: str | None) -> str | None:
    """What `Catalogue.resolve` takes for these two options."""
    if build is not None and python is not None:
        raise CannotRun("--python uses the build that is there; give it or --build, not both")
    if build is not None and not build.strip():
        raise CannotRun("--build is empty; give a version or latest")
    return build if python is None else f"python:{python}"


def suite(ops: list[str] | None, workaround: str | None = None) -> "Suite":
    from gemmwatch.suite.loading import Suite
    from gemmwatch.suite.location import suite_root
    from gemmwatch.suite.workarounds import find_workaround

    _require_ops(ops)
    root = suite_root()
    patch = None if workaround is None else find_workaround(root, workaround)
    return Suite(root, tuple(ops or ()), patch)


def kernel_specs(kernels: list[str] | None) -> "tuple[KernelSpec, ...]":
    from gemmwatch.builds.kernel_specs import KernelSpec

    return tuple(KernelSpec.parse(text, Path()) for text in dict.fromkeys(kernels or ()))


def kernel_options(kernels: list[str] | None) -> list[str]:
    return [word for text in kernels or () for word in ("--kernel", text)]


def join_team(host: str | None) -> None:
    """A file in some repository's hosts/ brings along that repository's cases and reports."""
    from gemmwatch.suite.location import TEAM_VARIABLE

    if (
        host
        and os.sep in host
        and (folder := Path(host).expanduser().resolve().parent).name == "hosts"
    ):
        os.environ.setdefault(TEAM_VARIABLE, str(folder.parent))


def catalogue(host: str, kernels: list[str] | None = None) -> "Catalogue":
    from gemmwatch.builds.choosing import Catalogue
    from gemmwatch.builds.hosts import load_host
    from gemmwatch.suite.location import suite_root, team_root

    join_team(host)

    found = load_host(suite_root(), host, team_root()).with_kernels(kernel_specs(kernels))
    if not (found.specs or found.tracks_framework):
        raise CannotRun(
            f"{found.file} tracks {found.package}, which is not the framework of {found.backend}; "
            "name its kernels with the key kernels, or with --kernel"
        )
    return Catalogue(found)


def journal(results: Path | None) -> "Journal":
    from gemmwatch.journal.storage import Journal
    from gemmwatch.suite.location import results_folder

    return Journal(results or results_folder())


def _require_ops(ops: list[str] | None) -> None:
    from gemmwatch.ops.op_table import OPS

    for op in ops or ():
        if op not in OPS:
            raise unknown("op", op, OPS)


def require_machine_name(name: str | None) -> None:
    """It becomes a folder of the journal."""
    from gemmwatch.devices.machine import machine_name

    if name is not None and (not name or name != machine_name(name)):
        raise CannotRun(
            "a machine's name has lower-case letters, digits and hyphens, "
            f"such as {machine_name(name) or 'apple-m5'}"
        )


def require_outputs(outputs: list[Path | None], *inputs: Path | str | None) -> None:
    """Refuse, before the work, an output that cannot be written or would replace an input."""
    taken = {Path(each).expanduser().resolve(): "an input" for each in inputs if each}
    for path in filter(None, outputs):
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise CannotRun(f"cannot write {path}; give a file in a folder that exists")
        if role := taken.get(path.resolve()):
            raise CannotRun(f"{path} is {role} too, and would be lost; write to another file")
        taken[path.resolve()] = "another output"
