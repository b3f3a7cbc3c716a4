"""`gemmwatch workarounds`."""

from typing import Annotated

import typer

from gemmwatch.cli import options, target
from gemmwatch.errors import CannotRun


def workarounds(
    cases: options.Cases = None,
    case_files: options.CaseFiles = None,
    op: options.Ops = None,
    workaround: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this one, or your own patch.py; may be repeated."),
    ] = None,
    backend: target.Backend = None,
    host: target.Host = None,
    build: options.Build = None,
    python: options.Python = None,
    results: options.Results = None,
    machine: options.Machine = None,
    timeout: options.Timeout = None,
    json: options.Json = None,
) -> None:
    """Say of each workaround whether this build needs it, and what it costs."""
    from gemmwatch.commands.workarounds import output as report
    from gemmwatch.commands.workarounds.evaluation import WorkaroundEvaluator, with_history
    from gemmwatch.files import save_json
    from gemmwatch.runner.exclusion import exclusive
    from gemmwatch.suite.workaround_results import WorkaroundVerdict
    from gemmwatch.suite.workarounds import built_in, find_workaround

    choice = target.TargetOptions(backend, host, build, python)
    options.require_outputs([json], *case_files or (), *workaround or (), build)
    options.require_machine_name(machine)
    given = options.subjects(cases, case_files, op)
    suite = options.suite(op)
    named = [find_workaround(suite.root, text) for text in workaround or ()]

    with choice.open(timeout) as opened, exclusive():
        platform = opened.session.platform
        evaluator = WorkaroundEvaluator(
            opened.session, opened.session.suite_for_kernels(suite), given
        )
        chosen = named or [
            each
            for each in built_in(suite.root).values()
            if each.fits(platform.backend) and evaluator.bears_on(each)
        ]
        if not chosen:
            raise CannotRun(
                f"the suite has no workaround for these ops on {platform.backend}; "
                "give your own with --workaround patch.py"
            )
        evaluations = [evaluator.evaluate(each) for each in chosen]
    if not any(each.result.tried for each in evaluations):
        raise CannotRun(evaluations[0].problem or "nothing was measured: no case can run here")

    installed = opened.environment.build if opened.environment else None
    evaluations = with_history(evaluations, platform, installed, options.journal(results), machine)
    if json:
        save_json(report.as_json(platform, evaluations), json)
    print(report.as_text(platform, evaluations))
    untested = [
        each.workaround.name
        for each in evaluations
        if each.result.verdict is WorkaroundVerdict.UNTESTED
    ]
    if untested and (named or len(untested) == len(evaluations)):
        raise CannotRun(f"not tested: {', '.join(untested)}")
