"""Many records on one line: a scan's, which differ only in their ids, and a long run's sweeps."""

import base64
import binascii
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gemmwatch.journal.decoding import read_record
from gemmwatch.ops.ids import MAX_CASES
from gemmwatch.records.record import Record, Role, Status, to_json

_MOST_BYTES = MAX_CASES * 1000  # of one line; a damaged line must not unpack to fill the memory


@dataclass(frozen=True, eq=False)
class Batch:
    shared: Record
    """The record of one of the cases."""
    ids: frozenset[str]

    @cached_property
    def records(self) -> list[Record]:
        return [replace(self.shared, id=id) for id in sorted(self.ids)]


def batch_lines(records: Iterable[Record]) -> Iterator[dict[str, Any]]:
    """Each is the first record, with `ids` added: all the ids, a line each, in zlib and base64."""
    alike: dict[tuple[object, ...], list[Record]] = defaultdict(list)
    for record in records:
        alike[record.op, repr({**vars(record), "id": ""})].append(record)
    for members in alike.values():
        members.sort(key=lambda record: record.id)
        yield to_json(members[0]) | {"ids": _packed(record.id for record in members)}


def read_batch(data: dict[str, Any]) -> Batch:
    """Raises ValueError, with the cause, for what no run could have written."""
    ids, shared = unpacked(data.pop("ids")), read_record(data)
    if not shared.uneventful:
        raise ValueError("ids should be those of cases that the scan did not find wrong")
    return Batch(shared, frozenset(ids))


def with_sweeps_packed(text: str) -> str:
    """One run's file, in which each sweep's cases that did not fail share a line.

    That is the first one's record, with `more` added: the lines of the others, packed.
    """
    header, *lines = text.splitlines()
    sweeps: dict[str, list[str]] = defaultdict(list)
    rest: list[str] = []
    for line in lines:
        record = json.loads(line)
        if record.get("role") == Role.SWEEP and record["status"] in (Status.OK, Status.UNSUPPORTED):
            sweeps[record["sweep"]].append(line)
        else:
            rest.append(line)
    packed = (f'{first[:-1]},"more":"{_packed(more)}"}}' for first, *more in sweeps.values())
    return "\n".join([header, *packed, *rest, ""])


def _packed(lines: Iterable[str]) -> str:
    return base64.b64encode(zlib.compress("\n".join(lines).encode(), 9)).decode()


def unpacked(packed: Any) -> list[str]:
    """Raises ValueError unless it is whole."""
    unpacker = zlib.decompressobj()
    try:
        text = unpacker.decompress(base64.b64decode(packed, validate=True), _MOST_BYTES)
    except (binascii.Error, zlib.error, TypeError) as error:
        raise ValueError(f"its packed part cannot be read: {error}") from None
    if not unpacker.eof:
        raise ValueError("its packed part is cut short, or too long")
    return text.decode().split("\n")
