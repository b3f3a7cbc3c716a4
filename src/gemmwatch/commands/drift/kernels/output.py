"""Kernel drift and batch invariance, as text and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any, TypeVar

from gemmwatch.commands.drift.kernels.comparison import LETTERS, Agreement, CaseDrift, Difference
from gemmwatch.commands.drift.kernels.sources import BuildRecords
from gemmwatch.ops.ids import last_case
from gemmwatch.output import wording
from gemmwatch.output.tables import aligned
from gemmwatch.records.record import Batches, Record, Status
from gemmwatch.suite.findings import fold
from gemmwatch.suite.reports import Report
from gemmwatch.words import printable

_LISTED_CASES = 12
_LISTED_SIZES = 8
_LISTED_FINDINGS = 8
_WITHIN = (Agreement.IDENTICAL, Agreement.ROUNDING, Agreement.VARIES)
_FAILED = (Agreement.BEYOND, Agreement.CRASHED)
_SAMPLED = [
    "ULPs come from a sample of each output, 8 fp32 or 16 half-precision values, so others may be",
    "further apart. A sum that cancels is measured at the size it would typically have.",
]

Item = TypeVar("Item", CaseDrift, Record)


def as_json(sides: Sequence[BuildRecords], drifts: Sequence[CaseDrift]) -> dict[str, Any]:
    def described(side: BuildRecords) -> dict[str, Any]:
        return {
            "source": side.source,
            "workaround": side.workaround,
            "platform": asdict(side.platform),
            "cases": [
                {
                    "id": record.id,
                    "status": record.status,
                    "emulated": record.emulated,
                    "varying": record.fingerprint and record.fingerprint.varying,
                    "batch_invariant": record.batch_invariant,
                    "batches": record.batches and asdict(record.batches),
                }
                for record in side.records.values()
            ],
        }

    return {
        "sides": {letter: described(side) for letter, side in zip(LETTERS, sides, strict=False)},
        "counts": Counter(drift.verdict for drift in drifts),
        "cases": [asdict(drift) for drift in drifts],
    }


def as_text(
    sides: Sequence[BuildRecords], drifts: Sequence[CaseDrift], reports: Sequence[Report]
) -> str:
    """`drifts` is empty if there is one side."""
    named = dict(zip(LETTERS, sides, strict=False))
    where = {letter: f" on {letter}" if drifts else "" for letter in named}
    emulated = {id for side in sides for id, record in side.records.items() if record.emulated}
    blocks = [
        [(f"{letter}  " if drifts else "") + _heading(side) for letter, side in named.items()]
    ]
    if drifts:
        blocks[0] += _switches(*sides)
        blocks += _bits(drifts, emulated)
    for letter, side in named.items():
        other = sides[-1] if letter == "A" else sides[0]
        blocks += _failures(side, other if drifts else None, where[letter], reports)
    for letter, side in named.items():
        blocks += [_varying(side, where[letter]), _invariance(side, where[letter])]
    blocks.append(_conclusion(drifts) if drifts else [])
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def _heading(side: BuildRecords) -> str:
    patched = f" under {side.workaround}" if side.workaround else ""
    return f"{side.source}: {wording.heading(side.platform)}{patched}"


def _switches(first: BuildRecords, second: BuildRecords) -> list[str]:
    """The switches that differ within one backend; between two, nearly all would."""
    a, b = first.platform.switches, second.platform.switches
    return [
        f"   {name} is {a.get(name, 'unset')} on A and {b.get(name, 'unset')} on B"
        for name in sorted(a.keys() | b.keys())
        if a.get(name) != b.get(name) and first.platform.backend == second.platform.backend
    ]


def _by_kernel(items: Iterable[Item], emulated: set[str]) -> dict[str, list[Item]]:
    found = defaultdict(list)
    for item in items:
        case = last_case(item.id)
        found[wording.tagged(f"{case.op} {case.dtype}", item.id in emulated)].append(item)
    return dict(sorted(found.items()))


def _bits(drifts: Sequence[CaseDrift], emulated: set[str]) -> list[list[str]]:
    compared = [drift for drift in drifts if not drift.reason]
    kernels = _by_kernel(compared, emulated)
    if len(compared) <= _LISTED_CASES:
        blocks = [[line for drift in compared for line in _case(drift, drift.id in emulated)]]
    else:
        shown = [*_WITHIN, *_FAILED]
        rows = [["", *shown, "sampled values that differ", "ULPs"]]
        furthest = []
        for kernel, members in kernels.items():
            counts = Counter(drift.verdict for drift in members)
            within = [drift for drift in members if drift.verdict in _WITHIN]
            outputs = [output for drift in within for output in drift.outputs.values()]
            sampled, differing = (
                sum(getattr(output, name) for output in outputs)
                for name in ("sampled", "differing")
            )
            sample = [f"{differing:,} of {sampled:,}" if sampled else "", ""]
            if differing:
                worst = max(within, key=lambda drift: drift.ulps)
                name = max(worst.outputs, key=lambda name: worst.outputs[name].ulps or 0)
                sample[1] = f"{worst.ulps:,g}"
                furthest.append([f"  {sample[1]}", name, worst.id])
            rows.append([kernel, *(f"{counts[verdict]:,}" for verdict in shown), *sample])
        blocks = [aligned(rows, left=[0])]
        if furthest:
            blocks.append(["Furthest apart within the bound, in ULPs", *aligned(furthest, [1, 2])])
    if any(drift.verdict in (Agreement.ROUNDING, Agreement.VARIES) for drift in compared):
        blocks[-1] += _SAMPLED
    reasons = Counter(drift.reason for drift in drifts if drift.reason).most_common()
    return [*blocks, [f"not compared ({wording.count(n, 'case')}): {why}" for why, n in reasons]]


def _case(drift: CaseDrift, emulated: bool) -> list[str]:
    lines = [f"{_on(drift.verdict, drift.sides)}  {wording.tagged(drift.id, emulated)}"]
    if drift.verdict is not Agreement.IDENTICAL:
        lines += [f"  {name}: {_difference(output)}" for name, output in drift.outputs.items()]
    return lines


def _on(words: str, sides: Sequence[str]) -> str:
    return f"{words} on {' and '.join(sides)}" if sides else words


def _difference(output: Difference) -> str:
    varies = _on("varies from call to call", output.varies) if output.varies else ""
    if output.identical:
        return varies or "bit-identical"
    if output.differing:
        unit = "ULP" if output.ulps == 1 else "ULPs"
        share = f"{output.differing} of {output.sampled} sampled values differ"
        apart = f"{share}, by up to {output.ulps:,g} {unit}"
    elif output.sampled:
        apart = f"other bits, in none of {output.sampled} sampled values"
    else:
        apart = "other bits"
    return "; ".join(filter(None, [varies, apart]))


def _failures(
    side: BuildRecords, other: BuildRecords | None, where: str, reports: Sequence[Report]
) -> list[list[str]]:
    """One side's findings among the cases that both sides have."""
    records = [record for id, record in side.records.items() if not other or id in other.records]
    findings, blocks = fold(records, reports, side.platform), []
    for finding in findings[:_LISTED_FINDINGS]:
        first, number = finding.records[0], len(finding.records)
        what = "Beyond the bound" if first.status is Status.WRONG else "Crashed"
        lines = [wording.label(first), wording.failure_lines(first)[0]]
        if number > 1:
            lines.append(f"in common: {wording.shared_features(finding)}")
        if other:
            there = Counter(other.records[record.id].status for record in finding.records)
            tally = ", ".join(f"{count:,} {status}" for status, count in there.most_common())
            lines.append(f"on the other side: {tally}")
        lines += [f"known: {report.name}, {report.title}" for report in finding.known]
        title = f"{what}{where}, in {wording.count(number, 'case')}"
        blocks.append([title, *(f"  {line}" for line in lines)])
    if rest := findings[_LISTED_FINDINGS:]:
        blocks.append([f"And {wording.count(len(rest), 'more finding')}{where}; see --json"])
    return blocks


def _right(side: BuildRecords) -> dict[str, list[Record]]:
    right = [record for record in side.records.values() if record.status is Status.OK]
    return _by_kernel(right, {record.id for record in right if record.emulated})


def _varying(side: BuildRecords, where: str) -> list[str]:
    rows = []
    for kernel, records in _right(side).items():
        varying = {r.id: r.fingerprint.varying for r in records if r.fingerprint}
        if ids := [id for id, names in varying.items() if names]:
            outputs = ", ".join(sorted({name for names in varying.values() for name in names}))
            rows.append([f"  {kernel}", f"{len(ids):,} of {len(varying):,}", outputs, ids[0]])
    head = [f"Bits vary from call to call{where}", "cases", "outputs", "such as"]
    return aligned([head, *rows], left=[0, 2, 3]) if rows else []


def _invariance(side: BuildRecords, where: str) -> list[str]:
    rows = [[f"Batch invariance{where}", "not invariant", "a row's bits change at M (cases)"]]
    scanned, examples = [], []
    for kernel, records in _right(side).items():
        tried = [record for record in records if record.batch_invariant is not None]
        moving = [record for record in tried if not record.batch_invariant]
        sizes = Counter(size for r in moving if r.batches for size in r.batches.changes)
        listed = [f"{size:,} ({count:,})" for size, count in sorted(sizes.items())]
        if rest := listed[_LISTED_SIZES:]:
            listed[_LISTED_SIZES:] = [f"and {len(rest)} more"]
        if tried:
            rows.append([f"  {kernel}", f"{len(moving):,} of {len(tried):,}", ", ".join(listed)])
        scanned += [record for record in tried if record.batches]
        examples += [max(moving, key=_as_example)] if moving else []
    if len(rows) == 1:
        return [f"Batch invariance{where}: no right case has two rows and a contiguous x"]
    lines = aligned(rows, left=[0, 2])
    for record in scanned if len(scanned) <= _LISTED_CASES else examples:
        if record.batches:
            lines += [f"  {record.id}", f"    {_scan(record, record.batches)}"]
    return lines


def _as_example(record: Record) -> tuple[bool, int]:
    """The best example names the sizes at which its bits change, and is the largest that does."""
    return bool(record.batches and record.batches.changes), last_case(record.id).flops


def _scan(record: Record, batches: Batches) -> str:
    tried = f"every M to {batches.every:,} tried"
    if batches.every < batches.largest:
        tried += f", then bisected to {batches.largest:,}"
    if batches.changes:
        return f"bits change at M = {', '.join(map(str, batches.changes))} ({tried})"
    if record.batch_invariant:
        return f"the same bits throughout ({tried})"
    return f"a row has other bits alone than in the whole call, but M alone moves none ({tried})"


def _conclusion(drifts: Sequence[CaseDrift]) -> list[str]:
    counts = Counter((drift.verdict, drift.sides) for drift in drifts if not drift.reason)
    words = {
        Agreement.IDENTICAL: "bit-identical",
        Agreement.ROUNDING: "within rounding",
        Agreement.VARIES: "varying from call to call",
        Agreement.BEYOND: "beyond the bound",
        Agreement.CRASHED: "crashed",
    }
    parts = [
        _on(f"{number:,} {word}", sides)
        for wanted, word in words.items()
        for (verdict, sides), number in sorted(counts.items())
        if verdict is wanted
    ]
    return [f"{wording.count(counts.total(), 'case')}: {', '.join(parts)}."]
