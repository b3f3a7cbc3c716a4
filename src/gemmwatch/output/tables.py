"""Plain tables. rich's own would fold or cut case ids to fit the terminal."""

from collections.abc import Container


def aligned(rows: list[list[str]], left: Container[int]) -> list[str]:
    """Lines with the columns in `left` flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if place in left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
