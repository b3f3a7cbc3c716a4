"""`gemmwatch explain`."""

from pathlib import Path
from typing import Annotated

import typer

from gemmwatch.cli import options, target


def explain(
    case: Annotated[
        str, typer.Argument(metavar="CASE", help="A wrong or crashing case, or a sequence A/B/C.")
    ],
    out: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Where repro.py and report.md go.")
    ],
    workaround: options.Workaround = None,
    kernel: options.Kernels = None,
    backend: target.Backend = None,
    host: target.Host = None,
    build: options.Build = None,
    python: options.Python = None,
    results: options.Results = None,
    budget: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, help="For shrinking and mapping.")
    ] = 300,
    timeout: options.Timeout = None,
) -> None:
    """Shrink a failure, map its boundary, and write a script and a report for upstream.

    Exits 0 if the script shows the failure or the case is right, and 1 if no script does.
    """
    from gemmwatch.commands.explain import output as explanation
    from gemmwatch.commands.explain import signed_files
    from gemmwatch.commands.explain.explanation import Passed, explain
    from gemmwatch.commands.explain.report import markdown
    from gemmwatch.suite.workarounds import built_in

    choice = target.TargetOptions(backend, host, build, python, kernel)
    [subject] = options.subjects([case])
    script, report = paths = out / explanation.SCRIPT, out / explanation.REPORT
    signed_files.require_replaceable(paths)
    journal, suite = options.journal(results), options.suite(None, workaround)
    named = {name for each in suite.reports if subject.op in each.ops for name in each.workarounds}
    workarounds = [workaround for name, workaround in built_in(suite.root).items() if name in named]
    with choice.open(timeout, suite.workaround) as opened:
        session = opened.session
        [job] = session.suite_for_kernels(suite).jobs([subject])
        stock = not (suite.workaround or session.platform.kernels)
        known = (workarounds, suite.reports) if stock else ([], [])
        found = explain(session, job.subject, journal, budget, *known)
    if isinstance(found, Passed):
        print(explanation.nothing_to_explain(found, [path for path in paths if path.exists()]))
        return
    print(explanation.summary(found, out))
    signed_files.write(script, explanation.script(found))
    signed_files.write(report, markdown(found))
    raise typer.Exit(0 if found.reproduction.shown else 1)
