"""Records that differ only in their ids, as one line. A scan makes thousands of them."""

import base64
import binascii
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gemmwatch.journal.decoding import read_record
from gemmwatch.ops.ids import MAX_CASES
from gemmwatch.records.record import Record, to_json

_MOST_BYTES = MAX_CASES * 1000  # of ids; a damaged line must not unpack to fill the memory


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
        ids = zlib.compress("\n".join(record.id for record in members).encode())
        yield to_json(members[0]) | {"ids": base64.b64encode(ids).decode()}


def read_batch(data: dict[str, Any]) -> Batch:
    """Raises ValueError, with the cause, for what no run could have written."""
    packed, unpacker = data.pop("ids"), zlib.decompressobj()
    try:
        ids = unpacker.decompress(base64.b64decode(packed, validate=True), _MOST_BYTES)
    except (binascii.Error, zlib.error, TypeError) as error:
        raise ValueError(f"ids cannot be unpacked: {error}") from None
    shared = read_record(data)
    if not (unpacker.eof and shared.uneventful):
        raise ValueError("ids should be whole, and those of cases that the scan did not find wrong")
    return Batch(shared, frozenset(ids.decode().split("\n")))
