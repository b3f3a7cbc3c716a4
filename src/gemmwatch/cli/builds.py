"""`gemmwatch builds`."""

from gemmwatch.cli import options


def builds(host: options.Host, results: options.Results = None) -> None:
    """List the builds that can be installed here, and those that have been measured."""
    from gemmwatch.builds.choosing import Catalogue
    from gemmwatch.builds.hosts import load_host
    from gemmwatch.commands.builds.output import build_lines
    from gemmwatch.journal.storage import Journal
    from gemmwatch.progress import StderrProgress
    from gemmwatch.suite.location import results_folder, suite_root

    catalogue = Catalogue(load_host(suite_root(), host))
    journal = Journal(results or results_folder(), StderrProgress().say)
    history = journal.read(lambda point: point.host == host).values()
    print("\n".join(build_lines(catalogue, history)))
