"""`gemmwatch run`."""

from typing import Annotated

import typer

from gemmwatch import progress
from gemmwatch.cli import options
from gemmwatch.errors import CannotRun


def run(
    host: options.Host,
    cases: options.Cases = None,
    case_files: options.CaseFiles = None,
    op: options.Ops = None,
    workaround: options.Workaround = None,
    kernel: options.Kernels = None,
    build: options.Build = None,
    builds: Annotated[
        str | None, typer.Option(metavar="A..B", help="Every build from A to B, both included.")
    ] = None,
    python: options.Python = None,
    results: options.Results = None,
    machine: options.Machine = None,
    again: Annotated[bool, typer.Option("--again", help="Measure recorded cases anew.")] = False,
    fail_on: options.Failures = options.FailOn.ANY,
    timeout: options.Timeout = None,
) -> None:
    """Install a build, check and time the suite on it, and record the results."""
    from gemmwatch.commands.run.output import notes
    from gemmwatch.commands.run.recorder import Recorder
    from gemmwatch.output import terminal

    text = options.build_text(build, python)
    if text and builds is not None:
        one = "--build" if build else "--python"
        raise CannotRun(f"give {one} for one build or --builds for a range, not both")
    options.require_machine_name(machine)
    catalogue = options.catalogue(host, kernel)
    given, suite = options.subjects(cases, case_files, op), options.suite(op, workaround)
    journal = options.journal(results)
    recorder = Recorder(catalogue, machine, suite, journal, given, again, timeout)

    chosen, code = [catalogue.resolve(text)] if builds is None else catalogue.span(builds), 0
    if builds is None and (stale := catalogue.staleness(chosen[0], text)):
        progress.say(stale)
    for each in chosen:
        try:
            outcome = recorder.record(each)
            where = ["--host", host, "--build", each.spec, *options.kernel_options(kernel)]
            series = recorder.builds_timed(each, outcome.platform) if outcome.slower else []
            terminal.show(outcome, where + suite.options, notes(outcome, series))
            renamed = f" as {each.name}" if each.spec != each.name else ""
            print(f"Recorded in {journal.folder}{renamed}\n", flush=True)
            code = max(code, outcome.exit_code(fail_on is options.FailOn.NEW))
        except CannotRun as error:  # one bad build must not end a back-fill
            unnamed = len(chosen) > 1 and each.name not in str(error)
            progress.say(f"gemmwatch: {each.name}: {error}" if unnamed else f"gemmwatch: {error}")
            code = 2
    raise typer.Exit(code)
