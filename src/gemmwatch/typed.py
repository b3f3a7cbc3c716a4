"""Turn parsed JSON or TOML into dataclasses, or say which key does not fit and why.

It needs msgspec, so neither the worker nor a plain `check` may import it.
"""

import re
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, get_args

import msgspec

T = TypeVar("T")

# msgspec names Python's types, and people who edit these files need not know them.
_TYPES = {
    "str": "a quoted string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class UnknownWord(ValueError):
    """A key, or a value of an enumeration, that this version does not have."""

    def __init__(self, word: str) -> None:
        super().__init__(f"it has {word!r:.40} from a newer gemmwatch")
        self.word = word


def convert(data: object, kind: type[T]) -> T:
    """Ignores keys that `kind` lacks, and raises ValueError if anything else does not fit."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
    key = path.strip(".`")
    if word := re.fullmatch(r"Invalid enum value '(.*)'", cause):
        raise UnknownWord(word[1])
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        raise ValueError(f"the key {f'{key}.{missing[1]}'.lstrip('.')} is missing")
    if wanted := re.fullmatch(r"Expected `(.*)`, got `.*`", cause):
        choices = (_TYPES.get(name, name) for name in wanted[1].split(" | "))
        raise ValueError(f"{key or 'it'} should be {' or '.join(choices)}")
    raise ValueError(f"{key}: {cause}")


def convert_whole(data: object, kind: type[T]) -> T:
    """Also refuses a key that `kind` lacks, as it could change what the others mean."""
    _refuse_unknown_keys(data, kind)
    return convert(data, kind)


def _refuse_unknown_keys(data: Any, kind: Any) -> None:
    known = _nested_classes(kind)
    for table in data if isinstance(data, list) else [data]:
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                raise UnknownWord(key)
            if known[key]:
                _refuse_unknown_keys(table[key], known[key])


@cache
def _nested_classes(kind: Any) -> dict[str, Any]:
    """For each field, the dataclass that it holds, or None."""
    return {
        field.name: next(filter(is_dataclass, (field.type, *get_args(field.type))), None)
        for field in fields(kind)
    }
