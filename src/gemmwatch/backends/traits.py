"""What an adapter knows of a case before any call, as plain data for the controller."""

from dataclasses import dataclass
from typing import Any

from gemmwatch.oracle.contract import Contract


@dataclass(frozen=True)
class Traits:
    contract: Contract
    strict: Contract | None
    """With the library's allowances switched off, if it has a switch."""
    emulated: bool
    portable: bool
    """Whether no right build may refuse the case for its alignment."""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Traits":
        strict = None if data["strict"] is None else Contract(**data["strict"])
        return cls(**{**data, "contract": Contract(**data["contract"]), "strict": strict})
