"""Which sizes to keep when a program makes new ones without end."""

from __future__ import annotations

from collections.abc import Hashable

FIRST_SIZES = 8
MOST_CALLS = 2000

RULE = (
    f"of calls that differ only in m, the first {FIRST_SIZES} are kept, and then the first in each "
    "further power of two of rows, with and without an empty group"
)


class Quota:
    """A family is all the calls that differ only in their leading dimensions or group sizes."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, dict[Hashable, tuple[int, bool]]] = {}
        self._total = 0

    def refusal(self, family: Hashable, sizes: Hashable, rows: int, empty_group: bool) -> str:
        """Why these sizes are left out; empty if they are kept."""
        kept, kind = self._kept.get(family, {}), (rows.bit_length(), empty_group)
        if sizes in kept:
            return ""
        if len(kept) >= FIRST_SIZES and kind in list(kept.values()):
            return f"further sizes: {RULE}"
        if self._total >= MOST_CALLS:
            return f"all new calls after the first {MOST_CALLS:,} distinct ones"
        self._kept.setdefault(family, kept)[sizes] = kind
        self._total += 1
        return ""
