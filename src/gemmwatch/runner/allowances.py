"""Say which allowance would explain the precision that a user's kernel has lost."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from gemmwatch.ops.ids import last_case
from gemmwatch.records.record import Record
from gemmwatch.records.severity import Severity, severity


def with_allowances(
    records: Sequence[Record], allowance: Callable[[list[str]], str | None]
) -> list[Record]:
    """`allowance` names the mildest one with which all the given cases would be right.

    Of each op and dtype, the shortest, the median and the longest sum stand for all.
    """
    imprecise = defaultdict(list)
    for record in records:
        if severity(record) is Severity.IMPRECISE:
            case = last_case(record.id)
            imprecise[case.op, case.dtype].append((case.k, -case.elements, record.id))
    hints: dict[str, str] = {}
    for members in imprecise.values():
        ids = [id for *_, id in sorted(members)]
        if name := allowance([*dict.fromkeys((ids[0], ids[len(ids) // 2], ids[-1]))]):
            hints |= dict.fromkeys(ids, f'; allow=["{name}"] would explain it')

    def hinted(record: Record) -> Record:
        first, *rest = record.faults
        return replace(
            record, faults=(replace(first, detail=first.detail + hints[record.id]), *rest)
        )

    return [hinted(each) if each.id in hints and each.faults else each for each in records]
