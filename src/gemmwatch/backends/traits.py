"""What an adapter knows of a case before any call, as plain data for the controller."""

from dataclasses import dataclass
from typing import Any

from gemmwatch.oracle.contract import Contract


@dataclass(frozen=True)
class Traits:
    contracts: tuple[Contract, ...]
    """In the order of the case's outputs."""
    emulated: bool
    portable: bool
    """Whether no right build may refuse the case for its alignment."""
    was_reset: bool
    """Whether a script must undo start-up modes, as the adapter did."""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Traits":
        contracts = tuple(Contract(**contract) for contract in data["contracts"])
        return cls(**{**data, "contracts": contracts})
