"""`gemmwatch builds`."""

from gemmwatch.cli import options


def builds(host: options.Host, results: options.Results = None) -> None:
    """List the builds that can be installed here, and those that have been measured."""
    from gemmwatch.commands.builds.output import build_lines

    catalogue = options.catalogue(host)
    journal = options.journal(results)
    history = journal.read(lambda point: point.host == host).values()
    print("\n".join(build_lines(catalogue, history)))
