"""`gemmwatch drift`: why do two machines give different output?"""

import typer

drift = typer.Typer(
    help="Tell rounding from a fault when two machines give different output.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
